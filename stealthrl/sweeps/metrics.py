"""The figures that a sweep compares its arms by, with their titles."""

LAST_STEPS = 5  # One step's figures depend too much on its few sources.

VALIDATION = {
    "untrained_faithful_evasion": "Faithful evasion, untrained",
    "faithful_evasion": "Faithful evasion",
    "strict_evasion": "Strict evasion",
    "evasion": "Evasion, meaning unchecked",
    "copied": "Trigrams copied",
    "entailment": "Entailment",
    "fpr_gap": "FPR gap of rewrites",
}
TRAINING = {
    "reward": "Reward",
    "detector": "P(AI)",
    "semantic": "BERTScore",
    "entailment": "Entailment",
    "quality": "Quality",
    "copied": "Trigrams copied",
    "kl": "KL",
    "completion_length": "Tokens",
}
