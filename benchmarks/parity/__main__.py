"""`python -m benchmarks.parity`."""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from fsar.errors import FsarError
from fsar.jobs.tables import to_markdown

FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--peer", type=FOLDER, required=True, help="A checkout of pulkitkumar95/trokens.")
@click.option("--clip-fsar", type=FOLDER, required=True, help="One of alibaba-mmai-research/CLIP-FSAR.")
@click.option("--peer-path", type=FOLDER, help="A folder of packages that the peers need.")
@click.option("--cache", type=FOLDER, help="Also compare on an episode of this cache (preset lite or paper).")
@click.option("--store", "stores", is_flag=True, help="Rewrite the peers' outputs that the tests read.")
def main(peer: Path, clip_fsar: Path, peer_path: Path | None, cache: Path | None, stores: bool) -> None:
    """Give fsar and the authors' code the same weights and inputs, in float32, and print the differences."""
    for checkout, file in ((peer, "tools/train_few_shot.py"), (clip_fsar, "runs/train_net_few_shot.py")):
        if not (checkout / file).is_file():
            raise click.UsageError(f"{checkout} has no {file}. Check --peer and --clip-fsar.")
    sys.dont_write_bytecode = True
    sys.path += [str(peer_path)] if peer_path else []
    from benchmarks.parity import cases, comparisons, ours, results
    from benchmarks.parity.clip_fsar_peer import ClipFsarPeer
    from benchmarks.parity.trokens_peer import TrokensPeer
    from fsar.stores.cache import open_cache

    seeded = comparisons.of_models(cases.seeded_episode(), "seeded inputs") | comparisons.of_training()
    try:
        real = comparisons.of_models(cases.real_episode(open_cache(cache)), "real features") if cache else {}
        peers = {"trokens": TrokensPeer(peer), "clip-fsar": ClipFsarPeer(clip_fsar)}
    except FsarError as error:
        raise click.ClickException(str(error)) from error
    except ModuleNotFoundError as error:
        raise click.ClickException(f"A peer needs {error.name}. Install it, or give --peer-path.") from error
    rows, outputs = [], {}
    for title, comparison in (real | seeded).items():
        with redirect_stdout(io.StringIO()):
            outputs[title] = comparison.results(peers[comparison.peer])
        for each in results.differences(comparison.results(ours), outputs[title]):
            verdict = "yes" if each.passes else "NO"
            rows.append([title, each.quantity, f"{each.largest:.2g}", f"{each.limit:g}", verdict])
    click.echo(to_markdown(["Comparison", "Quantity", "Largest difference", "Limit", "Passes"], rows))
    if stores:
        results.store({title: outputs[title] for title in seeded})
    sys.exit(any(row[-1] == "NO" for row in rows))


if __name__ == "__main__":
    main()
