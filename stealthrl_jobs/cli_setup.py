"""The commands that come before a run: `stealthrl pull` and `stealthrl doctor`."""

from typing import Annotated

from typer import Option

from stealthrl_jobs.console import say
from stealthrl_jobs.job import in_job
from stealthrl_jobs.options import Address, ConfigName, Overrides


def pull(
    config: ConfigName = None,
    overrides: Overrides = None,
    detector: Annotated[list[str] | None, Option(metavar="NAME", help="One more detector. Repeatable.")] = None,
) -> None:
    """Downloads a config's models, so that every command then runs offline with it.

    Example: stealthrl pull --config cpu --detector binoculars
    """
    from reward_serving.specs import detector_spec, meaning_scorers, reward_scorers
    from stealthrl.config.loading import load_config, named_detectors
    from stealthrl_jobs import preflight

    loaded = load_config(config, overrides or [])
    detectors = [*loaded.reward.detectors, *loaded.evaluation.detectors, *named_detectors(loaded, detector or [])]
    scorers = [*reward_scorers(loaded), *(detector_spec(each, loaded) for each in detectors), *meaning_scorers(loaded)]
    models = dict.fromkeys([preflight.policy_model(loaded), *preflight.scorer_models(scorers)])
    preflight.download(models)
    say(f"Ready: {', '.join(model.name for model in models)}.")


def doctor(
    data: Annotated[list[str] | None, Option(metavar="FILE", help="The texts to train on. Repeatable.")] = None,
    step: Annotated[bool, Option("--step", help="Also trains, and checks that sampler and learner agree.")] = False,
    config: ConfigName = None,
    overrides: Overrides = None,
    address: Address = None,
) -> None:
    """Checks that a config can run on this machine, or on a cluster.

    Example: stealthrl doctor --config cpu --data essays.jsonl --step
    """
    if address and not in_job():
        from stealthrl_jobs import remote

        remote.train(address, config, overrides or [], data or [], None)
    from stealthrl_jobs.doctor import doctor

    doctor(config, overrides or [], data or [], step)
