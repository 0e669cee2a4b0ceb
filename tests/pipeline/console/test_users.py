from playwright.sync_api import expect

from testbed.product import Product
from tests.pipeline.console.rig import PASSWORD, running_console


def test_the_first_start_says_how_to_make_an_admin(visit, tmp_path):
    product = Product(tmp_path)
    with running_console(product) as fresh:
        tab = visit(None, "/", fresh.url)
        tab.look("login-first")
        statement = tab.locator("pre").inner_text()
        assert statement in product.log.read_text()
        tab.sign_in("admin", "a long phrase of your own")
        tab.shows("wrong", "[role=alert]")
        product.sql(statement.replace("a long phrase of your own", PASSWORD))
        tab.sign_in("admin")
        tab.follow("Pipelines")
        tab.look("pipelines-empty")
        tab.press("Sign out")
        tab.goto("/databases")
        tab.look("login")
        expect(tab.get_by_role("button")).to_have_text("Sign in")
        fresh.process.terminate()
        assert fresh.process.wait(60) == 0


def test_an_admin_makes_a_user_grants_and_deletes(console, visit, store):
    tab = visit("admin", "/users")
    tab.enter({"User name": "analyst", "Password": PASSWORD})
    tab.press("Create user")
    for access, held in {"WRITE": ["WRITE"], "READ": ["READ"], "": []}.items():
        tab.enter({f"Access to {store}": access})
        tab.press("Save", tab.row(store))
        assert console.product.sql("SHOW GRANTS FOR analyst")["access"].to_pylist() == held
    tab.look("user")
    tab.press("Make admin")
    theirs = visit("analyst", "/users")
    theirs.look("users")
    tab.enter({"New password": "another long phrase"})
    tab.press("Change password")
    theirs.reload()
    theirs.sign_in("analyst", "another long phrase")
    tab.press("Delete")
    theirs.reload()
    assert "/login" in theirs.url
    assert visit("writer", "/").goto("/users").status == 403


def test_a_user_changes_their_password(console, visit):
    console.product.sql(f"CREATE USER mover PASSWORD '{PASSWORD}'")
    tab = visit("mover", "/account")
    tab.look("account")
    for current, outcome in {"not the password": "is wrong", PASSWORD: "Changed your password"}.items():
        tab.enter({"Current password": current, "New password": "it's new; --", "The same again": "it's new; --"})
        tab.press("Change password")
        tab.shows(outcome)
    assert console.api("SELECT 1", "mover").status_code == 401
    assert console.http.post("/api/v1/sql", json={"sql": "SELECT 1"}, auth=("mover", "it's new; --")).is_success


def test_a_token_has_its_users_rights_until_it_is_revoked(console, visit, store):
    tab = visit("reader", "/tokens")
    tab.look("tokens-empty")
    tab.enter({"New token": "nightly report"})
    tab.press("Create token")
    token = tab.locator("#token").inner_text()
    tab.look("tokens")

    def status_of(sql):
        return console.http.post("/api/v1/sql", json={"sql": sql}, headers={"Authorization": f"Bearer {token}"})

    assert [status_of(sql).status_code for sql in ("SELECT 1", f"CREATE TABLE {store}.t")] == [200, 403]
    assert not any(token.encode() in it.read_bytes() for it in console.product.home.rglob("*") if it.is_file())
    tab.press("Revoke")
    assert token not in tab.content()
    assert status_of("SELECT 1").status_code == 401


def test_pages_and_the_api_honour_grants_on_one_table_or_view(console, store):
    console.product.sql(
        f"""USE {store}; CREATE TABLE payment AS SELECT 'paid' AS state; CREATE VOLUME uploads;
        CREATE TABLE staff AS SELECT 'Ada' AS name, 'hunter2' AS secret; CREATE VIEW people AS SELECT name FROM staff;
        CREATE USER narrow PASSWORD '{PASSWORD}'; GRANT WRITE ON TABLE payment TO narrow;
        GRANT READ ON VIEW people TO narrow"""
    )
    tables = f"/databases/{store}/tables"
    with console.client("narrow") as client:
        assert "Some tables" in client.get("/databases").text
        listed = client.get(f"/databases/{store}").text
        assert [word in listed for word in ("payment", "people", "staff", "uploads")] == [True, True, False, False]
        assert "paid" in client.get(f"{tables}/payment/preview").text
        assert client.submit(f"{tables}/payment/description", description="Mine").status_code == 303
        assert client.get(f"{tables}/payment/delete").status_code == 403
        for page in ("", "/preview", "/history", "/changes"):
            assert client.get(f"{tables}/staff{page}").status_code == 404
            assert "is a view" in client.get(f"{tables}/people{page}").text
        assert client.get("/pipelines").is_success
        assert client.get("/create/import").status_code < 500
    assert console.api("FROM people", "narrow", database=store).json()["rows"] == [["Ada"]]
    assert console.api("FROM staff", "narrow", database=store).status_code == 404
    with console.client("admin") as client:
        assert f"{store}.payment: WRITE" in client.get("/users").text
        assert "selected" not in client.get("/users/narrow").text.replace('value="" selected', "")
        for access in ("READ", ""):
            assert client.submit("/users/narrow", action="grant", database=store, access=access).status_code == 303
    assert console.product.sql("SHOW GRANTS FOR narrow")["table"].to_pylist() == ["payment", "people"]
