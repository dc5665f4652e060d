"""The ``xstmix`` command."""

from collections.abc import Sequence

from xstmix.cli.arguments import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The status is 0 if every scan was done, 1 if any failed, 2 for bad usage, 130 for Ctrl-C."""
    parser = build_parser()
    arguments = vars(parser.parse_args(argv))
    from xstmix.cli.batch import run

    return run(arguments)
