import sys


def main() -> None:
    try:
        from clgpu_ops.cli.main import main as command
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
        sys.exit(130)
    command()


if __name__ == "__main__":
    main()
