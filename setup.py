"""Adds what setup.cfg cannot declare: the start-up hook, and the YAMLs that live outside the package."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            root = Path(self.get_finalized_command("install").install_lib)
        else:
            root = Path(self.build_lib)
            self.copy_tree("cfg", str(root / "yolo_ext" / "cfg"))
        (root / "yolo_ext.pth").write_text("import yolo_ext.plugin.hook; yolo_ext.plugin.hook.watch()\n")


setup(cmdclass={"build_py": BuildWithHook})
