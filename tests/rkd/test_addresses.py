"""Tables named by a glob, or at an address on a real S3 server (MinIO) on loopback."""

import json
import lzma
import os
import pickle
import shutil
import socket
import subprocess
import time
import urllib.request
import zipfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import fs
from streams_in_time import SETTINGS, TRAINED, stream

from builders import saved
from rkd import RkdError, load
from rkd.base.addresses import ADDRESS, without_secrets
from rkd.data.load import load_graph
from rkd.data.tables import formats
from rkd.data.tables.file import TableFile
from rkd.data.tables.others import named_sources
from rkd.data.tables.remote import located
from rkd.distill import distill
from table_files import COUNT, columns, read, student_for, write_graph

KEY, SECRET = "dummy-key-id", "dummy/secret+word"
FRAME = pd.DataFrame(columns())


def rows_of(told):
    return pa.table(TableFile(located(str(told))).read().columns).to_pandas()


def write_days(folder):
    for day in 1, 2, 10:
        (folder / f"day={day}").mkdir(parents=True)
        FRAME[day : day + 1].to_csv(folder / f"day={day}" / "rows.csv", index=False)
        FRAME[day : day + 1].to_csv(folder / f"day={day}" / ".hidden.csv", index=False)
    (folder / "day=1" / "notes.txt").write_text("Not a table.")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its file system and its address. No default of Arrow's may lead anywhere else."""
    if not shutil.which("minio"):
        pytest.skip("needs minio on PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    folder = tmp_path_factory.mktemp("minio")
    own = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
    own |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = ["minio", "server", "--quiet", "--address", host, folder / "data"]
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("AWS_ENDPOINT_URL", f"http://{host}")
        with subprocess.Popen(command, env=os.environ | own, stdout=subprocess.DEVNULL) as process:
            try:
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                for _ in range(400):
                    with suppress(OSError), direct.open(f"http://{host}/minio/health/cluster"):
                        break
                    time.sleep(0.05)
                store = fs.S3FileSystem(
                    access_key=KEY,
                    secret_key=SECRET,
                    region="us-east-1",
                    endpoint_override=f"http://{host}",
                    allow_bucket_creation=True,
                )
                store.create_dir("rows")
                yield store, host
            finally:
                process.kill()


@pytest.fixture
def upload(server, tmp_path):
    """Copies the test's folder to the server, and gives the address of a name in it."""
    store, host = server

    def address(name, secret=SECRET):
        options = f"region=us-east-1&scheme=http&endpoint_override={host}"
        return f"s3://{KEY}:{secret}@rows/{tmp_path.name}/{name}?{options}"

    def copy():
        for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
            with store.open_output_stream(f"rows/{file.relative_to(tmp_path.parent)}", None) as out:
                out.write(file.read_bytes())
        return address

    return copy


def assert_no_secret(text):
    assert not any(part in text for part in (KEY, *SECRET.split("/")[1:], quote(SECRET, safe="")))


@pytest.mark.parametrize(
    ("glob", "days"),
    [("*/*.csv", [1, 2, 10]), ("**/rows.csv", [1, 2, 10]), ("day=?/r*", [1, 2]), ("*0", [10])],
)
def test_a_glob_is_the_parts_that_it_matches(tmp_path, glob, days):
    write_days(tmp_path / "sales [old]")
    told = f"{tmp_path}/sales [old]/{glob}"
    found = rows_of(told)
    assert found.id.tolist() == found.day.tolist() == list(map(str, days))
    assert list(named_sources([told], "--events")) == ["sales [old]"]


def test_a_glob_trains_and_is_guarded_as_a_folder_is(tmp_path, cli):
    for part in range(2):
        FRAME[part::2].to_csv(tmp_path / f"rows-{part}.csv", index=False)
    graph = load_graph(f"{tmp_path}/rows-*.csv")
    assert (graph.num_nodes, graph.name) == (COUNT, tmp_path.name)
    run = saved(tmp_path / "run", student_for(graph))
    assert len(cli("predict", run, tmp_path / "rows-*.csv").splitlines()) == COUNT + 1
    with pytest.raises(SystemExit, match="would overwrite the input"):
        cli("predict", run, tmp_path / "rows-*.csv", "--out", tmp_path / "rows-1.csv")
    with pytest.raises(RkdError, match=r"\*\.parquet matches no file"):
        load_graph(f"{tmp_path}/*.parquet")
    with pytest.raises(RkdError, match=r"rows-0\.csv/\* matches no file"):
        load_graph(f"{tmp_path}/rows-0.csv/*")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(RkdError, match="Delta format"):
        load_graph(f"{tmp_path}/rows-*.csv")


@given(st.text("aZ09/+=%:? ", min_size=1), st.sampled_from(["", "@z"]))
def test_an_address_is_shown_without_credentials_or_options(start, end):
    secret = start + end
    address = f"s3://key:{secret}@bucket/a b@c/day=?/*.csv?session_token=abc&region=x"
    assert without_secrets(f"name={address} is wrong") == (
        "name=s3://bucket/a b@c/day=?/*.csv is wrong"
    )
    assert ADDRESS.fullmatch(address)["credentials"] == f"key:{secret}"


def test_every_form_of_table_is_read_from_a_server(tmp_path, upload, monkeypatch):
    for name in "t.csv", "t.csv.gz":
        FRAME.to_csv(tmp_path / name, index=False)
    (tmp_path / "t.csv.xz").write_bytes(lzma.compress((tmp_path / "t.csv").read_bytes()))
    with zipfile.ZipFile(tmp_path / "t.csv.zip", "w") as archive:
        archive.write(tmp_path / "t.csv", "t.csv")
    FRAME.to_parquet(tmp_path / "a b%20@c.parquet")
    FRAME.to_feather(tmp_path / "t.feather")
    FRAME.to_excel(tmp_path / "t.xlsx", index=False)
    FRAME.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    names = [path.name for path in tmp_path.iterdir()]
    write_days(tmp_path / "days")
    write_graph(tmp_path / "g")
    pd.concat([FRAME] * 20).to_parquet(tmp_path / "long.parquet")
    address = upload()
    for name in *names, "days/*/*.csv", "days/day=?/r*", "days/day=2":
        pd.testing.assert_frame_equal(rows_of(address(name)), rows_of(tmp_path / name))
    by_environment = f"s3://rows/{tmp_path.name}/t.csv?region=us-east-1"
    assert len(rows_of(by_environment)) == len(rows_of(address("t.csv", quote(SECRET, safe=""))))
    assert (read(address("g")).adjacency != read(tmp_path / "g").adjacency).nnz == 0

    monkeypatch.setattr(formats, "BATCH_CELLS", 16)
    long = TableFile(located(address("long.parquet")))
    assert pickle.loads(pickle.dumps(long.path)).is_file()  # as Ray sends it to a worker
    assert long.estimated_rows() == 20 * COUNT
    assert next(long.batches()).rows == 256 and long.done < 0.5


def test_every_command_takes_addresses_and_keeps_no_secret(tmp_path, upload, cli, capfd):
    table = stream()
    table[:TRAINED].to_parquet(tmp_path / "old.parquet")
    table[TRAINED:].to_parquet(tmp_path / "new.parquet")
    table[:TRAINED:3][["time", "card", "amount"]].to_csv(tmp_path / "logins.csv", index=False)
    cards = table.card.dropna().unique()
    lookup = pd.DataFrame({"card": cards, "age": [n % 7 for n in range(len(cards))]})
    lookup.to_csv(tmp_path / "holders.csv", index=False)
    address, out = upload(), tmp_path / "out"
    old, new, run = address("old.parquet"), address("n*.parquet"), out / "run"
    others = {"events": address("logins.csv"), "lookup": f"people={address('holders.csv')}"}
    student = distill(old, run, label_time="known", **others | SETTINGS | {"progress": True})
    assert student.report["data"]["source"] == f"s3://rows/{tmp_path.name}/old.parquet"
    said = [*capfd.readouterr(), json.dumps(student.report)]
    for command, name in ("predict", "new.parquet"), ("replay", "old.parquet"):
        far, near = (
            cli(command, run, place(name), "--events", place("logins.csv"))
            for place in (address, tmp_path.joinpath)
        )
        assert far == near and far.count("\n") > 100
    said += [
        cli("score", run, new, "--json", out / "score.json"),
        cli("threshold", run, "--data", new, "--aim", "share=0.1", "--out", out / "moved"),
        cli("refresh", run, "--data", new, "--add", "--out", out / "fresh"),
    ]
    files = (path.read_text("latin-1") for path in out.rglob("*") if path.is_file())
    assert_no_secret("".join([*said, *files]))


def test_no_refusal_shows_a_secret(tmp_path, upload, cli, capfd, monkeypatch):
    run = saved(tmp_path / "run", student_for(read(write_graph(tmp_path / "g"))))
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    (tmp_path / "delta" / "_delta_log").mkdir(parents=True)
    (tmp_path / "delta" / "_delta_log" / "0.json").write_text("{}")
    address = upload()
    monkeypatch.chdir(tmp_path)
    for told, message in {
        address("none.csv"): "none.csv does not exist",
        Path(address("g")): "Give an address as a str",
        address("*.tsv"): "matches no file",
        address("cut.parquet"): "cut.parquet cannot be read",
        address("delta"): "Delta format",
        address("g", SECRET + "wrong"): "ACCESS_DENIED",
        address("g") + "&colour=red": "colour",
        address("g").replace("s3:", "s4:"): "s4://rows/.* cannot be read",
    }.items():
        with pytest.raises(RkdError, match=message) as refusal:
            load_graph(told)
        assert_no_secret(str(refusal.value))
    for arguments, message in [
        ((run, address("x.npy")), "only from one local file"),
        ((run, "g", "--out", address("p.csv")), "cannot write to s3://"),
        ((address("run"), "g"), "cannot load its student from s3://"),
        ((run, "g", address("g")), "s3://rows"),
    ]:
        with pytest.raises(SystemExit) as refusal:
            cli("predict", *arguments)
        said = f"{refusal.value}{capfd.readouterr().err}"
        assert message in said
        assert_no_secret(said)
    with pytest.raises(RkdError, match="cannot write to s3://"):
        distill("g", address("run"))
    assert not (tmp_path / "s3:").exists()
    with pytest.raises(RkdError, match="cannot load") as refusal:
        load(address("run"))
    assert_no_secret(str(refusal.value))
