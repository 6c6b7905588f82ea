"""Gives each fuzzer FUZZ_SECONDS of processor time. Logs and failing inputs are its outputs."""

import os
import signal
import struct
import subprocess
import time
from pathlib import Path

HERE = Path(__file__).absolute().parent

LIBRARY = """
    extern int puts(const char*), absent(void), dlopen(void);
    __thread int local = 1;
    static int chosen(void) { return puts("x") + local + absent() + dlopen(); }
    static void* resolve(void) { return chosen; }
    int indirect(void) __attribute__((ifunc("resolve")));
    __attribute__((constructor)) static void construct(void) { indirect(); }
    void* table[] = {chosen, resolve, construct, puts};
"""


def processor_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def fuzz(name, corpus, longest):
    outputs = Path(os.environ["TEST_UNDECLARED_OUTPUTS_DIR"])
    options = [f"-artifact_prefix={outputs}/", f"-max_len={longest}", "-print_final_stats=1"]
    log = outputs / f"{name}.log"
    with log.open("w") as file:
        process = subprocess.Popen([HERE / f"{name}_fuzzer", *options, corpus], stderr=file)
    seconds = int(os.environ.get("FUZZ_SECONDS", 600))
    while process.poll() is None and processor_seconds(process) < seconds:
        time.sleep(1)
    process.send_signal(signal.SIGUSR1)  # It ends with its statistics.
    assert process.wait() == 0, log.read_text(errors="replace")[-8000:]


def test_the_elf_parser(tmp_path_factory):
    corpus, versions = tmp_path_factory.mktemp("elf"), tmp_path_factory.mktemp("link") / "versions"
    versions.write_text("V1 { global: table; }; V2 { global: indirect; } V1;")
    small = "-Wl,-z,noseparate-code,-z,max-page-size=4096,-z,norelro,-s"
    for index, flags in enumerate(
        [
            "-Wl,--hash-style=gnu,-soname,libseed.so,-rpath,$ORIGIN,-z,relro",
            "-Wl,--hash-style=sysv,--disable-new-dtags,-rpath,/a:/b,-z,now",
            f"-Wl,--hash-style=both,--version-script={versions},-z,pack-relative-relocs",
        ]
    ):
        command = ["gcc", "-shared", "-fPIC", "-w", "-xc", "-", small, flags, "-o", f"{index}.so"]
        subprocess.run(command, input=LIBRARY, text=True, cwd=corpus, check=True)
    fuzz("elf", corpus, 16384)


def test_the_value_codec(tmp_path):
    def head(tag, number=0):
        return struct.pack("<cq", tag, number)

    scalars = [head(bytes([tag])) for tag in b"NTFidxo"] + [head(b"s", 1) + b"a", head(b"b")]
    containers = [
        head(b"m", 1) + scalars[7] + head(b"t", 6) + b"".join(scalars[:6]),
        head(b"l", 1) * 100 + scalars[0],
    ]
    for index, seed in enumerate(scalars + containers):
        (tmp_path / str(index)).write_bytes(b"V" + seed)
    fuzz("codec", tmp_path, 4096)
