import click

from manyarms.cli._serving import serving_options


@click.command("demo")
@serving_options
def command(host: str, port: int, workers: int) -> None:
    """Run a site with example experiments and simulated visitors."""
    from functools import partial

    from manyarms.launch import run_site
    from manyarms.supervisor import Child

    def visitors(url: str) -> list[Child]:
        from experiments.demo.examples import prepare
        from experiments.demo.visitors import visit

        return [Child("simulated visitors", partial(visit, url, prepare()))]

    run_site(host, port, workers, visitors)
