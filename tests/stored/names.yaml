# The names that a release's manual has shown. Add to them at each release, and take none away.
imports:
  stealthrl: [read, prepare, pull, score, judge, reward, paraphrase, train, load_run, sweep, evaluate, harden, Evaluation,
    Repair, Run, UserError, RunError]
  stealthrl.rewards: [CompositeReward, QualityReward, compute_fairness_proxy, compute_group_fpr_gap]
  stealthrl.training: [discounted_returns]
  stealthrl.evaluation: [compute_group_fpr_gap]
  stealthrl.evaluation.metrics: [compute_group_fpr_gap]
  stealthrl.rewards.composite_reward: [CompositeReward]
  stealthrl.rewards.fairness_metrics: [compute_fairness_proxy, compute_group_fpr_gap]
  stealthrl.rewards.quality_reward: [QualityReward]
  reward_serving.deployment: [build]
commands:
  data: [--config, --set]
  prepare: [--data, --out, --config, --set]
  train: [--backend, --data, --out, --config, --set, --dry-run, --resume, --address]
  sweep: [--backend, --vary, --data, --out, --config, --set, --dry-run, --resume, --address, --parallel]
  paraphrase: [--backend, --run, --judge, --out, --config, --set, --resume, --address]
  evaluate: [--backend, --data, --scores, --calibration, --run, --detector, --method, --rewrites, --threshold, --by, --out,
    --config, --set, --resume, --address, --fpr, --require]
  harden: [--backend, --detector, --data, --run, --test, --by, --out, --config, --set, --resume, --address]
  score: [--backend, --detector, --config, --set]
  reward: [--backend, --run, --config, --set]
  judge: [--backend, --config, --set]
  pull: [--config, --set, --detector]
  doctor: [--backend, --data, --step, --config, --set, --address]
  serve up: [--config, --set, --address]
  serve status: [--address, --config, --set]
  serve scale: [--address, --config, --set]
  serve down: [--force, --address, --config, --set]
  serve config: [--config, --set]
config keys:
  ? ''
  : [format, seed, device, gpu_memory_gib, trust_remote_code, model, lora, data, prepare, rollout, trainer, reward, calibration,
    validation, semantic, quality, scoring, evaluation, harden, resources, deadlines, revisions]
  model: [name, dtype]
  lora: [rank, alpha]
  data: [encoding, format, text_per, sheet, quotes, decimal, columns, labels, groups, label, group, skip_bad_rows, files,
    human_sources, allow_sample, flagged_only, max_sources]
  prepare: [min_words, max_words, passages_per_text, skip_words, calibration_share, test_share, match_lengths]
  rollout: [engine, lora, prompt, system_prompt, temperature, group_size, max_new_tokens, max_prompt_tokens, part_words]
  trainer: [max_steps, save_steps, keep_checkpoints, groups_per_step, max_staleness, learning_rate, kl_beta, gamma, scale_advantages,
    updates_per_step, drop_flat_groups, warm_start_steps, clip_low, clip_high, ratio_cap, max_grad_norm, microbatch_tokens,
    gradient_checkpointing]
  reward: [detector_weight, semantic_weight, quality_weight, fairness_weight, normalize_terms, detector_zscore, semantic_min,
    quality_min, mode, floor, evasion_scale, evasion_margin, fairness_mode, detectors, custom]
  calibration: [target_fpr, max_rows]
  validation: [sources, every_steps, best_by]
  semantic: [model, layer, entailment_model]
  quality: [perplexity_model, perplexity_min, perplexity_max, readability_min, readability_max, quality_balance]
  scoring: [dtype, share_models]
  evaluation: [detectors, judge, best_of, homoglyph_share, thresholds, resamples]
  harden: [epochs, batch_size, learning_rate, rewritten_texts, rewrite_weight, max_group_weight, mistyped_rows, controls,
    held_out_domain, held_out_generator, typo_share, attacked_texts, fresh_attack, best_of]
  deadlines: [start_s, actor_call_s, score_s, judge_s, attempts]
detector keys: [name, weight, min_words, model, sampling_model, observer_model, ai_label, scale, sigmoid_centre, sigmoid_scale]
resource keys: [replicas, max_replicas, idle_s, batch_size, cpus, gpus, custom]
presets: [aggressive, bench, cluster, conservative, cpu, demo, fairness_first, gpu, stealthrl_small]
sweeps: [fairness, kl, minimums, presets, rewards, seeds]
detectors: [roberta-base-openai-detector, roberta-large-openai-detector, mage, radar, fast-detectgpt, binoculars, likelihood,
  log-rank, lrr, entropy]
