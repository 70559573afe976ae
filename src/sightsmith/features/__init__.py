"""The features of a frozen network, their cache, and linear heads fitted on them."""
