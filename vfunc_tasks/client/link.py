"""Chooses the link for an address. The coordinator for Modal runs on this machine."""

import os

from ..model import PACKAGE
from . import launcher
from .base_link import Link
from .config import ClientConfig

# These choose a Modal account, or a part of one. Each choice gets a coordinator of its own.
_MODAL_VARIABLES = ("MODAL_CONFIG_PATH", "MODAL_PROFILE", "MODAL_ENVIRONMENT", "MODAL_TOKEN_ID")


class ModalLink(Link):
    def _order(self) -> launcher.Order:
        options = ["--engine=modal", f"--gpu={self.config.api_base.partition('://')[2]}"]
        options += ["--jobs=8", "--max-memory=1TiB"]  # the defaults would follow this machine's size
        name = launcher.digest(options, [os.environ.get(each) for each in _MODAL_VARIABLES])
        return {"name": f"modal-{name}", "options": options}

    def _start(self) -> launcher.Answer:
        order = self._order() | {"version": self.version, "folder": os.path.dirname(PACKAGE)}
        answer = launcher.carry_out(order, self.note)
        os.symlink(answer["socket"], f"{self._base}.new")
        os.replace(f"{self._base}.new", self.path)
        return answer

    def _stop(self) -> launcher.Answer:
        return launcher.carry_out(self._order() | {"stop": True}, self.note)


def link_to(config: ClientConfig, note: launcher.Note) -> Link:
    if config.api_base.startswith("ssh:"):
        from .ssh import SshLink

        return SshLink(config, note)
    return ModalLink(config, note)
