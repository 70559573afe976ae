"""`evaluate`, `compare` and `calibrate`, with the report and the model card.

A `Scorer` gathers a model's predictions into one table and its metrics. From that table `calibration` fits the
temperature and the limit for novelty, and `targets` sets the limits for review. A `Score` is the result together with
its caveats, and it is what the terminal, `report` and `model_card` show. The report takes its advice from
`verdict`, its pictures from `gallery`, `defects` and `report_pictures`, and the cost of catching from `trade_off`.
`input_wording` says what the network sees, for the report and the model card. A run without labels has no score,
and gets `unlabelled_report` instead.

`compare` judges its models in their `common_classes`. `compared_answers` gathers their answers to the same pictures,
`comparison` has the paired statistics, and `replacement` says what follows from those.
"""
