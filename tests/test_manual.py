"""The README and docs/: every link leads somewhere, and every snippet runs."""

import re
import shlex
import subprocess
from dataclasses import replace

import pytest

from fixcore.cli import main
from fixcore.training import autoconfig, preparation, rewards
from fixcore.training.papers import mnist

from helpers import ROOT, SMALL_MNIST, run_cli, tiny_teacher, write_folder

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", *MANUAL, ROOT / "training" / "papers" / "README.md"]
SNIPPET = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def prose(page):
    return SNIPPET.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)\)", prose(PAGES[0]))) == {page.name for page in MANUAL}


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The files that the manual has its reader bring, with a small MNIST, and trainings of three steps."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "photos").symlink_to(tmp_path / "parts")
    boxes = write_folder(tmp_path / "parts" / "train", {"crack": 8, "good": 8})
    write_folder(tmp_path / "parts" / "val", {"crack": 2, "good": 2}, seed=1)
    rows = [",".join(map(str, (path, *box))) for path, box in boxes.items() if path.parent.name == "crack"]
    (tmp_path / "boxes.csv").write_text("\n".join(["path,x0,y0,x1,y1", *rows]))
    sky = write_folder(tmp_path / "sky" / "train", {"bird": 8, "drone": 8}, size=(170, 90))
    sky |= write_folder(tmp_path / "sky" / "val", {"bird": 2, "drone": 2}, size=(170, 90), seed=1)
    rows = [",".join(map(str, (path, *box))) for path, box in sky.items()]
    (tmp_path / "sky" / "boxes.csv").write_text("\n".join(["path,x0,y0,x1,y1", *rows]))
    monkeypatch.setattr(autoconfig, "DEFAULT_TEACHER", str(tiny_teacher(tmp_path)))
    for name in ("healthy", "rust"):
        (tmp_path / "leaves" / name).mkdir(parents=True)
        (tmp_path / "leaves" / name / "1.jpg").symlink_to(ROOT / "examples" / "leaves" / f"{name}.jpg")
    (tmp_path / "new.jpg").symlink_to(ROOT / "examples" / "leaves" / "rust.jpg")
    (tmp_path / "mine.toml").write_text("steps = 100\n[variants.slow]\noptimizer.rate = 1e-4\n")

    def shortened(*arguments, prepare=preparation.prepare):
        runs, data = prepare(*arguments)
        return [(replace(one, steps=3, batch_size=4, stop=replace(one.stop, scenes=9)), run) for one, run in runs], data

    monkeypatch.setattr(preparation, "prepare", shortened)
    monkeypatch.setattr(mnist, "_download", lambda name: SMALL_MNIST / f"{name}.gz")
    known = set(rewards.REWARDS)
    yield
    for name in set(rewards.REWARDS) - known:
        del rewards.REWARDS[name]


def run_or_check(words):
    """Run a fixcore command. One that installs, builds, times or needs a GPU must name only things that exist."""
    match words:
        case [] | ["export", *_]:
            pass
        case ["torchrun", *_]:
            run_or_check(words[words.index("-m") + 1 :])
        case ["fixcore", command, *arguments] if "cuda" in arguments:
            main.commands[command].make_context(command, arguments)
        case ["fixcore", *arguments]:
            run_cli(*arguments)
        case ["pip", "install", "-e", target]:
            for extra in re.findall(r"\w+", target):
                assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text(encoding="utf-8"), extra
        case ["cmake", "-S", folder, "-B", _]:
            assert (ROOT / folder / "CMakeLists.txt").exists(), folder
        case ["cmake", "--build" | "--install", *_]:  # make c-library runs these.
            pass
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text(encoding="utf-8"), target
        case ["python", "-m", module, *arguments]:  # It is read, as importing it may need [bench].
            path = ROOT.joinpath(*module.split("."))
            source = (path / "__main__.py" if path.is_dir() else path.with_suffix(".py")).read_text(encoding="utf-8")
            for flag in (argument[2:] for argument in arguments if argument.startswith("--")):
                assert f'"--{flag}"' in source or f"@common.{flag}\n" in source, f"{module} --{flag}"
        case _:
            pytest.fail(f"this test does not know the command {shlex.join(words)}")


@each_page
@pytest.mark.usefixtures("readers_folder")
def test_snippets_run_in_order(page):
    names = {"__name__": "__main__"}
    for language, code in SNIPPET.findall(page.read_text(encoding="utf-8")):
        assert language in {"python", "c", "sh", "toml", "csv"}
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "c":
            flags = ["-std=c99", "-pedantic", "-Wall", "-Werror", "-fsyntax-only", f"-I{ROOT / 'kernels' / 'include'}"]
            subprocess.run(["cc", *flags, "-x", "c", "-"], input=code, text=True, check=True)
        elif language == "sh":
            for line in code.splitlines():
                run_or_check(shlex.split(line, comments=True))
