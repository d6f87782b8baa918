"""The manual's code runs, its links lead somewhere, and its messages are the product's."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import feedline
from pools import free_port
from shards import index_cache  # noqa: F401

ROOT = Path(__file__).parents[2]
BUILD = Path(feedline.__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page, language="python"):
    return "".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def home(photos, tmp_path):
    (tmp_path / "train").symlink_to(photos)
    return tmp_path


@pytest.mark.parametrize(
    "page", [p for p in PAGES if code_of(p) and p.stem != "pools"], ids=lambda page: page.stem
)
def test_a_pages_python_runs(page, home):
    printed = run(sys.executable, "-c", code_of(page).replace("9400", str(free_port())), cwd=home)
    assert "assert " in code_of(page) or "The limit is" in printed


def test_the_pools_page_loads_through_a_pool(pool):
    pool.add_worker()
    names = {"feedline": feedline, "dataset": range(300)}
    exec(code_of(ROOT / "docs/pools.md").replace("tcp://head:7450", pool.address), names)
    with names["loader"] as loader:
        assert sorted(key for batch in loader for key in batch) == list(range(300))
        assert len(pool.status()["jobs"]) == 1


def test_the_references_cpp_runs_on_the_simulated_device(home):
    include, body = code_of(ROOT / "docs/reference.md", "cpp").split("\n", 1)
    (home / "main.cpp").write_text(f"""{include}
        int steps = 0;
        void train_step(void*, void*, CUstream_st*) {{ ++steps; }}
        int main() {{ CUstream_st* stream = nullptr; {body} return steps == 1 ? 0 : 1; }}
    """)
    library = f"-L{BUILD}/out", f"-Wl,-rpath,{BUILD}/out", "-lfeedline"
    run("g++", "-std=c++20", f"-I{ROOT}/trainer_client/include", "main.cpp", *library, cwd=home)
    device = {"_FEEDLINE_DEVICE_MODULE": f"{BUILD}/out/libsimulated_cuda.so"}
    run("./a.out", cwd=home, env={**os.environ, **device})


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)


def test_troubleshooting_quotes_the_products_messages():
    sources = [
        path.read_text()
        for top in ("actors", "python", "trainer_client")
        for path in (ROOT / top).rglob("*")
        if path.suffix in (".py", ".cpp", ".hpp", ".cu")
    ]
    joined = re.sub(r'"\s+f?"', "", "".join(sources))
    quotes = re.findall(r'^\| "(.*?)" \|', (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    assert quotes
    assert [quote for quote in quotes if quote not in joined] == []
