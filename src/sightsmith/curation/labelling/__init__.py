"""The page behind `sightsmith review`: choosing pictures to label, and keeping the decisions."""
