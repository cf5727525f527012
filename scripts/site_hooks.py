"""Let MkDocs publish what the pages link to outside docs/, so that they also read well as files."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PAGES = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}


def on_files(files, config):
    linked = [*ROOT.glob("examples/*.py"), *ROOT.glob("benchmarks/results/*.json")]
    for place, source in (
        PAGES | {path.relative_to(ROOT).as_posix(): path for path in linked}
    ).items():
        files.append(File.generated(config, place, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri in PAGES:
        return markdown.replace("](docs/", "](").replace("](CHANGELOG.md", "](changelog.md")
    return markdown.replace("](../", "](")
