"""Commands that measure, fit and fetch models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from streamd.base.errors import StreamdError
from streamd.base.settings import PROFILES, load_settings
from streamd.cli import connect
from streamd.cli.options import Channel, Config, FalseAccept, Profile, Seed
from streamd.cli.output import print_table

if TYPE_CHECKING:
    from streamd_pipeline.calibration.calibrate import Calibrated

app = typer.Typer()
models = typer.Typer(help="Fetch models.", no_args_is_help=True)
app.add_typer(models, name="models")

_MOST_NAMED = 30  # the report names all
_RECORDINGS = "A list of recordings, or a folder with a sub-folder for each speaker"


@app.command()
def evaluate(
    trials: Annotated[Path, Argument(help="A trial list, or a folder of speakers' sub-folders.")],
    results: Annotated[Path | None, Option(metavar="FILE", help="A JSON line per trial.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="An HTML report.")] = None,
    learn: Annotated[
        bool, Option("--learn", help="Play in order, and let copies of the voiceprints learn.")
    ] = False,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Also give figures for each of its values.")
    ] = None,
    channel: Channel = None,
    false_accept: FalseAccept = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Measure error rates on a trial list, or run a pilot on the stored speakers."""
    import msgspec

    from streamd.models import profile_name
    from streamd.offline.figures import COLUMNS, never_verified, sections
    from streamd.offline.lists import read_recordings, read_trials
    from streamd.offline.trials import make_trials, run_trials

    listed = make_trials(read_recordings(trials)) if trials.is_dir() else read_trials(trials)
    if group and group.lower() not in listed[0].cells:
        raise StreamdError(f"{trials} has no column {group!r}")
    if learn and not listed[0].speaker:
        raise StreamdError("--learn needs a list with a speaker column in place of enroll")
    for path in filter(None, (results, report)):
        if path.resolve() == trials.resolve():
            raise StreamdError(f"{path} is the trial list; name another file to write")
        path.open("a").close()  # fails now, and not after the long work
    settings = connect.with_models(config, profile=profile, false_accept=false_accept)
    title = f"{trials}: {len(listed)} trials, profile {profile_name(settings)}"
    if listed[0].speaker:
        from streamd.speakers.pilot import run_pilot

        pairs = run_pilot(listed, settings, channel, learn)
    else:
        outcomes, refused = run_trials(listed, settings, channel)
        pairs = list(zip(listed, outcomes, strict=True))
        title += f"; {refused} enrolments had too little speech" if refused else ""
    if results:
        lines = [result for _, result in pairs[: len(listed)]]
        results.write_bytes(msgspec.json.Encoder().encode_lines(lines))
    found, never = sections(pairs, group), never_verified(pairs)
    print(title)
    for heading, figures in found.items():
        print(f"\n{heading}\n" if heading else "", end="")
        print_table([COLUMNS, *(figure.cells for figure in figures)])
    if never:
        more = f" and {len(never) - _MOST_NAMED} more" * (len(never) > _MOST_NAMED)
        print(f"\nNever verified: {', '.join(never[:_MOST_NAMED])}{more}")
    if report:
        from streamd.offline.report import html_report

        report.write_text(html_report(title, pairs, found, never), encoding="utf-8")


@app.command()
def train(
    recordings: Annotated[Path, Argument(help=f"{_RECORDINGS}, or a corpus with train/ and dev/.")],
    profile: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="May be repeated, or be `all`. By default the papers' four."),
    ] = None,
    networks: Annotated[bool, Option("--networks", help="Train our networks first.")] = False,
    steps: Annotated[int, Option(min=1, help="Of the speaker network.")] = 19_500,
    gaussians: Annotated[int | None, Option(help="In the GMM.")] = None,
    features: Annotated[str | None, Option(help="The GMM's, such as 10c+10d+10dd.")] = None,
    frame_step: Annotated[int | None, Option(help="The GMM scores one frame in so many.")] = None,
    leave_out: Annotated[
        list[str] | None, Option(metavar="PREFIX", help="Skip speakers whose id starts so.")
    ] = None,
    strangers: Annotated[
        list[str] | None, Option(metavar="PREFIX", help="Keep such speakers for calibration.")
    ] = None,
    out: Annotated[Path | None, Option(help="By default models/ in the state folder.")] = None,
    seed: Seed = 0,
    channel: Channel = None,
    config: Config = None,
) -> None:
    """Train profiles on recordings, through simulated telephone lines."""
    names = PROFILES if profile == ["all"] else profile or PROFILES[:4]
    if unknown := set(names) - set(PROFILES):
        raise StreamdError(f"--profile is {unknown.pop()!r}, but must be all or one of {PROFILES}")
    settings = load_settings(
        config, gmm_gaussians=gaussians, gmm_features=features, gmm_frame_step=frame_step
    )
    from streamd.offline.train import Trainer

    folder = out or settings.folder.models
    unused = tuple(leave_out or ()), tuple(strangers or ())
    trainer = Trainer(recordings, settings, folder, seed, channel, *unused)
    trainer.check(names, networks)
    if networks:
        trainer.train_networks(steps)
    for name in names:
        _print_rates(*trainer.train(name))


@app.command()
def calibrate(
    calls: Annotated[Path, Argument(help=f"{_RECORDINGS}; or calls from different people.")],
    seed: Seed = 0,
    channel: Channel = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Fit a profile's back ends and thresholds to your site's calls."""
    from streamd.offline.calibrate import calibrate_site

    _print_rates(
        *calibrate_site(calls, connect.with_models(config, profile=profile), channel, seed)
    )
    print("`streamd reload` puts it to use; delete that file to go back")


@models.command()
def pull(config: Config = None) -> None:
    """Fetch CAM++, which the accurate profile needs."""
    from streamd.host import hub

    print(f"installed {hub.pull(load_settings(config).folder.models)}")


def _print_rates(calibrated: "Calibrated", path: Path) -> None:
    columns = {"before": calibrated.before, "after": calibrated.after}
    known = {name: rates for name, rates in columns.items() if rates}
    rows = [[calibrated.profile.name, *known]]
    for figure in ("impostors_accepted", "genuine_rejected", "genuine_never_accepted"):
        if getattr(calibrated.after, figure) is not None:
            shares = (f"{getattr(rates, figure):.1%}" for rates in known.values())
            rows.append([figure.replace("_", " "), *shares])
    print_table(rows)
    print(f"wrote {path}", flush=True)
