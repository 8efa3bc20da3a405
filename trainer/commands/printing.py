"""--cfg job: the request that a command would run, as a file of settings."""

from typing import Any

import yaml

from trainer.config.compose import compose_jobs, requested_settings, settings_of
from trainer.config.setting import Job
from trainer.system.errors import UserError


def settings_text(job: Job, package: str | None) -> str:
    settings: Any = requested_settings(job)
    if settings.get("init") or settings.get("resume"):
        from trainer.training.setup import whole_request  # reading weights needs torch

        settings = settings_of(whole_request(*compose_jobs([job])))
    for name in package.split(".") if package else ():
        if not isinstance(settings, dict) or name not in settings:
            raise UserError(f"--package {package} is not a group of the {job.command} command")
        settings = settings[name]
    if not isinstance(settings, dict):
        return f"{settings}\n"
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
