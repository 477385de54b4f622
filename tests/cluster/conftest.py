import pytest

from freshper.cli.init import lay_out

# The plugin waits ten seconds longer after each poll in which no job has ended, and no option prevents it.
POLL_EVERY_SECOND = """
if workflow.is_main_process:
    import asyncio, snakemake_executor_plugin_slurm as plugin

    plugin.Executor.sleep = lambda self: asyncio.sleep(1)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, as `freshper init` lays it out."""
    folder = tmp_path / "my project"
    lay_out(folder)
    with (folder / "Snakefile").open("a") as snakefile:
        snakefile.write(POLL_EVERY_SECOND)
    monkeypatch.chdir(folder)
    return folder
