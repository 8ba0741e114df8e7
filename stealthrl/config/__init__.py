"""The config: its schema, and how presets, files and overrides combine."""

from stealthrl.config.data import READING_KEYS, DataConfig, FileConfig
from stealthrl.config.detectors import BUILT_IN, DetectorConfig
from stealthrl.config.loading import DetectorLike, dump_config, load_config, named_detectors
from stealthrl.config.policy import RolloutConfig, Schedule, scheduled
from stealthrl.config.schema import ACTORS, TARGETS, Config, DeadlineConfig, HardenConfig, ResourceConfig
from stealthrl.config.yaml_text import parse_yaml
