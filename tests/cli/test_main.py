import importlib
import inspect
import subprocess
import sys

import pytest
from data.samples import read_manifest, write_file, write_voc_source

from yolo_ext.cli.main import COMMANDS, main


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_key(name, capsys):
    assert main([name, "--help"]) == 0
    lines = capsys.readouterr().out.splitlines()
    module, attribute = COMMANDS[name][0].split(":")
    parameters = inspect.signature(getattr(importlib.import_module(module), attribute)).parameters
    for key in (key for key, parameter in parameters.items() if parameter.kind is not parameter.VAR_KEYWORD):
        assert any(line.startswith(f"  {key}=") and len(line.split()) > 2 for line in lines), key


def test_what_each_command_imports(tmp_path):
    write_voc_source(tmp_path / "in", "abc")
    script = """
import sys
from yolo_ext.cli.main import COMMANDS, main
assert main(["--help"]) == 0 and "numpy" not in sys.modules
assert not any(main([name, "--help"]) for name in COMMANDS)
assert main(["prepare", "source=in", "out=set"]) == main(["tile", "data=set/data.yaml", "out=tiles"]) == 0
assert not {"torch", "ultralytics"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_values_take_the_type_of_their_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_voc_source(tmp_path / "2024", "a")
    assert main(["tile", "source", "=", "2024", "out=007", "tile=60,", "80", "overlap=0", "whole", "quality=90"]) == 0
    assert [(row["width"], row["scale"]) for row in read_manifest("007")] == [("80", "1.0")] * 4 + [("160", "0.5")]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("prepair", "Did you mean 'prepare'?"),
        ("train", "Did you mean `yolo train`?"),
        ("tile out=x overlay=0.2", "Did you mean 'overlap='?"),
        ("tile --out x", "Did you mean 'out='? Write key=value"),
        ("prepare source=in out=x zzz=1", "The keys are: source, out"),
        ("prepare source=in", "needs out="),
        ("prepare source=in out=", "out= needs a value"),
        ("prepare source=in source=in out=x", "given twice"),
        ("prepare source=in out=x seed=1.5", "a whole number"),
        ("prepare source=in out=x resplit=maybe", "True or False"),
        ("prepare source=gone out=x", "source=gone is not a directory"),
        ("prepare source=in out=file/x", "file"),
    ],
)
def test_mistakes_get_one_line(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    write_voc_source(tmp_path / "in", "a")
    write_file(tmp_path / "file", "")
    assert main(words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
