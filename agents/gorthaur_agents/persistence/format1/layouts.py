"""The fields of each NamedTuple in format 1 pickles, which store only the values."""

FIELD_NAMES = {
    "Bounds": "contexts deviations regulars working",
    "Calibrator": "by_impressions tolerance gain cost totals heights tails",
    "Cases": "per_situation borrow slots situations shown rates evidence consulted",
    "ContextIndex": "keys slots last_used n_used clock",
    "Draws": "tickets choices probabilities",
    "EGGreedyState": "rng cases epsilons chances weights rate floor draws",
    "EXP3State": "rng gamma weights draws",
    "EXP4PState": "rng delta horizon rounds advice tests advised is_active weights draws",
    "EpsilonState": "rng cases schedule rounds",
    "ForgettingLinUCBState": "linear alpha variance share",
    "ForgettingThompsonState": "picker successes failures kept",
    "GorthaurEXP3State": "team handles standings weights eta",
    "Histories": (
        "contexts plays rewards evidence visits eras era weights fixed_strength returning"
    ),
    "History": "sums rounds doublings",
    "LEEState": "team handles weights eta",
    "LTEEState": "team handles delta tolerance in_race rounds means radii",
    "Ledger": "issued marks successors first last",
    "LinTSState": "linear v",
    "LinUCBState": "linear alpha",
    "Linear": "model bounds picker rounds means widths",
    "LinearizedState": "rng cases calibrator period waits epsilons history",
    "Neighbours": "is_used groups newest products squares weights rewards",
    "PersonalState": (
        "population histories neighbours picker suspicion own shared horizon alpha look_ahead "
        "forgetting"
    ),
    "Population": (
        "model reliance uses_features pooled rounds rewards plain_odds plain_deviations odds "
        "deviations"
    ),
    "Prices": "target lenient_rounds pulls decisions squared_pulls integral per_pull",
    "RandomState": "rng",
    "Regulars": "features n_active stored_parts",
    "Ridge": "inverse waiting theta intercept rounds direction met",
    "Rules": "choose learn score probabilities",
    "SWLinUCBState": "linear alpha window oldest occurrences",
    "Schedule": "constant decaying until",
    "Situations": (
        "trees concepts has_feature sizes current common_depths likeness overlaps similarities"
    ),
    "Standings": (
        "values rounds pulls squared_pulls contexts by_context n_contexts custom wanted "
        "is_automatic subtract_worst direction best fitness"
    ),
    "TargetState": (
        "team handles prices picker plays_best_score recent_rounds recent_gains answer "
        "answered_scores"
    ),
    "Team": "rng chances share_rewards learns_from_others warmup try_each_arm turns rounds draws",
    "ThompsonState": "picker successes failures",
    "Trees": "concept_of_feature roots tree_of parents depths weights criticalities",
    "UCB1State": "picker rounds pulls means widths",
    "Waiting": "counts vectors by_feature marks",
    "Weights": "logs values",
    "WheelState": "team handles standings floor",
}
