"""Run the notebooks and save their outputs, and take the manual's picture of the viewer.

    python benchmarks/regenerate.py

It needs the `dev` extra and Chromium.
"""

import shutil
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from playwright.sync_api import sync_playwright

from turngraph import context_report
from turngraph.graph.demo import recorded_thread

ROOT = Path(__file__).parents[1]
PHRASE = "INV-2024-00131,C-0131,1339.20"


def run_notebook(path, folder):
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, timeout=600, record_timing=False, resources={"metadata": {"path": folder}}).execute()
    notebook.metadata["language_info"] = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":  # A finished progress bar leaves an empty output.
            cell.outputs = [output for output in cell.outputs if output.get("data") != {"text/plain": ""}]
    nbformat.write(notebook, path)


def take_picture(path):
    html = context_report(*recorded_thread()).to_html()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, viewport={"width": 1200, "height": 1000})
        page.set_content(html)
        page.fill("#search", PHRASE)
        page.locator("#found p").first.locator("button").last.click()
        page.screenshot(path=path)
        browser.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for notebook_path in sorted(ROOT.glob("notebooks/*.ipynb")):
            run_notebook(notebook_path, scratch)
    take_picture(ROOT / "docs/report.png")
