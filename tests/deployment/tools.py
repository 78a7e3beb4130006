import subprocess

from harness.processes import ROOT, clean_environment

DEPLOY = ROOT / "deploy"


def run(*command, env=None, cwd=None, input=None):
    words = [str(word) for word in command]
    return subprocess.run(
        words, capture_output=True, text=True, env=clean_environment(env), cwd=cwd, input=input
    )


def output(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
