import pytest

from tailrace.config.file import load_config
from tailrace.errors import ConfigError

BASE = '[warehouse]\npath = "w"\n[sources.shop]\nurl = "mysql://cdc:hunter2@db/shop"\n'

OIDC = '"OAUTHBEARER", client_id = "cdc", client_secret = "hunter2"'


def sasl(login):
    return f'{BASE}[kafka]\nbootstrap_servers = "k"\nsasl = {{mechanism = {login}}}'


def at(url):
    return f'[warehouse]\npath = "w"\n[sources.shop]\nurl = "{url}"\n'


def loaded(folder, text):
    (folder / "tailrace.toml").write_text(text)
    return load_config(folder / "tailrace.toml")


def test_paths_variables_and_times(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSWORD", 'qu"ote')
    config = loaded(tmp_path, BASE.replace("hunter2", "${PASSWORD}") + 'commit_interval = "250ms"')
    assert (config.warehouse.path, config.warehouse.key_file) == (tmp_path / "w", tmp_path / "tailrace.key")
    assert (config.sources["shop"].url, config.sources["shop"].commit_interval) == ('mysql://cdc:qu"ote@db/shop', 0.25)
    assert "ote" not in repr(config.sources)


def test_patterns_select_tables(tmp_path):
    source = loaded(tmp_path, BASE + 'tables = ["order*", "a[1]"]\nexclude = ["*_old"]').sources["shop"]
    assert list(filter(source.selects, ["Orders", "orders_old", "a[1]", "users"])) == ["Orders", "a[1]"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            BASE + 'commit_intervall = "1s"',
            "sources.shop.commit_intervall is not a setting. Did you mean commit_interval",
        ),
        (BASE + "[sources.shop.table.t]\npartitionby = []", "Did you mean partition_by"),
        (BASE + "[warehous]", "Did you mean warehouse"),
        (BASE + '[kafka]\nbootstrap_server = "k"', "Did you mean bootstrap_servers"),
        (sasl('"PLAIN", username = "u"'), "kafka.sasl needs password for PLAIN"),
        (sasl(f'{OIDC}, password = "hunter2"'), "needs token_url for OAUTHBEARER"),
        (sasl(f'{OIDC}, token_url = "https://id", password = "hunter2"'), "takes no password"),
        (sasl(f'{OIDC}, token_url = "http://id.example.com/token"'), "client_secret in clear"),
        (sasl(f'{OIDC}, token_url = "https://a:hunter2@id/token"'), "without a login"),
        (sasl(f'{OIDC}, token_url = "https://id", extensions = {{a = "b,c=d"}}'), "extensions.a"),
        (BASE + "commit_interval = 5", "with its unit"),
        (BASE + 'commit_interval = "0s"', "above zero"),
        (BASE + 'tables = "orders"', "must be a list"),
        (BASE.replace("mysql", "oracle"), "must start with"),
        (at("jdbc:oracle:thin:@db:1521/shop"), "must start with"),
        (at("jdbc:postgresql://db:5432/shop?user=cdc&password=hunter2"), "JDBC. .* postgresql://cdc@db:5432/shop,"),
        (at("jdbc:postgresql://db/shop?sslmode=verify-full"), "Add its TLS options again"),
        (at("jdbc:mysql:aurora://db/shop"), "JDBC. .* mysql://USER@db/shop,"),
        (at("postgresql+psycopg2://cdc:hunter2@db/shop"), "SQLAlchemy. .* postgresql://cdc@db/shop,"),
        (at("mysql+pymysql://cdc:1/hunter2?@db/shop"), "SQLAlchemy. .* mysql://USER@HOST:PORT/DATABASE,"),
        (BASE + 'password = "hunter2"\npassword_file = "p"', "both password and password_file"),
        (BASE.replace("sources.shop", 'sources."../up"'), "must be a name"),
        (BASE.replace('path = "w"', ""), "warehouse.path is required"),
        (BASE.replace('"w"', '"s3://bucket/w"'), "warehouse needs catalog"),
        (BASE.replace('"w"', '"s3://key:hunter2@bucket/w"'), "s3://bucket/prefix"),
        (BASE.replace('"w"', '"hdfs://bucket/w"'), "or az://container/prefix"),
        (BASE.replace('"w"', '"gs://bucket/w"'), "warehouse needs catalog"),
        (BASE + '[warehouse.azure]\naccess_key = "hunter2"\nsas_token = "hunter2"', "remove one"),
        (BASE.replace('"w"', '"w"\ncatalog = "mysql://a:hunter2@db/c"'), "must be postgresql://"),
        (BASE + '[warehouse.s3]\nsecret_key = "hunter2"', "both access_key and secret_key"),
        (BASE + '[warehouse.s3]\nsecretkey = "hunter2"', "Did you mean secret_key"),
        (BASE + '[warehouse.s3]\nendpoint = "https://a:hunter2@host"', "must be a server's address"),
        (BASE.replace('"w"', '"${NO_SUCH_VARIABLE}"'), "NO_SUCH_VARIABLE"),
        (BASE.removesuffix('"\n'), "Cannot read"),
    ],
)
def test_a_mistake_is_named_without_the_password(tmp_path, text, words):
    with pytest.raises(ConfigError, match=words) as caught:
        loaded(tmp_path, text)
    assert "hunter2" not in str(caught.value)


def test_files_in_a_url_are_relative_to_the_config(tmp_path):
    query = "?SSL_CA={}ca.pem&sslcert=/abs.pem&sslrootcert=system&ssl-mode=REQUIRED&sslkey={}keys/a.key"
    url = loaded(tmp_path, BASE.replace('/shop"', f'/shop{query.format("", "")}"')).sources["shop"].url
    assert url.endswith(query.format(f"{tmp_path}/", f"{tmp_path}/"))
