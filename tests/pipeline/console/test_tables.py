import re

from playwright.sync_api import expect

from testbed.product import quoted
from tests.pipeline.console.rig import MARKUP, literal

PEOPLE = """
CREATE TABLE {0}.people (id INT, name STRING, city STRING) COMMENT 'Customers';
INSERT INTO {0}.people VALUES (1, 'one', 'Oslo'), (2, 'two', NULL), (3, 'three', 'Lima');
MERGE INTO {0}.people p USING (VALUES (1, 'Bergen'), (2, '北京'), (3, 'gone'), (4, 'Pune')) s(id, city) ON p.id = s.id
WHEN MATCHED AND s.city = 'gone' THEN DELETE WHEN MATCHED THEN UPDATE SET city = s.city
WHEN NOT MATCHED THEN INSERT (id, name, city) VALUES (s.id, 'four', s.city)
"""


def test_a_database_and_a_table_are_made_and_edited(console, visit):
    tab = visit("admin", "/")
    tab.look("databases-empty")
    tab.enter({"New database": "made"})
    tab.press("Create database")
    tab.shows("No tables yet")
    tab.look("database-empty")
    tab.follow("Create table")
    tab.press("Add column")
    tab.enter({"Name": "items", "Description": "What we sell", "Name of column 1": "id", "Type of column 1": "BIGNIT"})
    tab.enter({"Name of column 4": "price", "Description of column 4": "In euros"})
    tab.press("Create table")
    tab.shows("BIGNIT", "[role=alert]")
    tab.look("create-table")
    tab.enter({"Type of column 1": "BIGINT"})
    tab.press("Create table")
    tab.shows("What we sell")
    assert console.product.rows("DESCRIBE made.items") == [
        ("id", "BIGINT", None, None),
        ("price", "STRING", "In euros", None),
    ]

    console.product.sql("INSERT INTO made.items VALUES (1, '2.50'), (2, 'free')")
    tab.follow("Edit price")
    tab.enter({"Name": "cost", "Type": "DECIMAL(9,2)", "Description": "In cents"})
    tab.look("columns-edit")
    tab.press("Save")
    tab.shows("'free'", "[role=status]")
    tab.enter({"New column": "added", "Its type": "DATE"})
    tab.press("Add column")
    tab.enter({"The table's description": "What we buy"})
    tab.press("Save description")
    tab.shows("What we buy", ".description")
    assert console.product.rows("SELECT name, type, comment FROM (DESCRIBE made.items)")[1:] == [
        ("cost", "DECIMAL(9,2)", "In cents"),
        ("added", "DATE", None),
    ]
    tab.follow("Databases")
    assert tab.row("made").locator("td").all_inner_texts()[:3] == ["managed", "1", "ADMIN"]
    tab.look("databases")


def test_a_table_without_columns_has_every_page(visit, store):
    tab = visit("writer", f"/create/table?database={store}")
    tab.enter({"Name": "bare"})
    tab.press("Create table")
    for name, text in {"Columns": "No columns", "Preview": "No rows", "Changes": "changed no rows"}.items():
        tab.follow(name)
        tab.shows(text)
        tab.look(f"{name.lower()}-empty")


def test_preview_history_changes_and_rolling_back(console, visit, store):
    console.product.sql(PEOPLE.format(store))
    tab = visit("writer", f"/databases/{store}/tables/people/preview")
    assert sorted(tab.cells()) == [["1", "one", "Bergen"], ["2", "two", "北京"], ["4", "four", "Pune"]]
    tab.follow("History")
    assert [row[1] for row in tab.cells("main")] == ["MERGE", "WRITE", "CREATE TABLE"]
    tab.look("history")
    tab.follow("2")
    assert sorted(tab.cells()) == [
        ["delete", "3", "three", "Lima", ""],
        ["insert", "4", "four", "", "Pune"],
        ["update", "1", "one", "Oslo", "Bergen"],
        ["update", "2", "two", "NULL", "北京"],
    ]
    assert sorted(tab.locator("ins").all_inner_texts()) == ["Bergen", "北京"]
    tab.look("changes")

    console.product.sql(f"ALTER TABLE {store}.people DROP COLUMN city")
    tab.follow("History")
    tab.follow("Roll back to version 1")
    tab.shows("It undoes 2 commits.")
    tab.shows("Columns that come back: city STRING")
    tab.look("rollback")
    tab.press("Roll back")
    assert tab.cells("main")[0][1:4:2] == ["RESTORE", "writer"]
    assert console.product.rows(f"SELECT city FROM {store}.people ORDER BY id") == [("Oslo",), (None,), ("Lima",)]


def test_long_tables_and_commits_come_in_pages(console, visit, store):
    console.product.sql(f"CREATE TABLE {store}.many AS SELECT range AS n, 'row ' || range AS label FROM range(120)")
    tab = visit("reader", f"/databases/{store}/tables/many/preview")
    assert len(tab.cells()) == 100
    tab.look("preview")
    tab.follow("Changes")
    seen = tab.cells()
    while tab.get_by_role("link", name="Next").count():
        tab.follow("Next")
        seen += tab.cells()
    assert sorted(int(row[1]) for row in seen) == list(range(120))


def test_deleting_undropping_and_purging(console, visit, store):
    console.product.sql(PEOPLE.format(store) + f"; CREATE VOLUME {store}.inbox; CREATE TABLE {store}.other")
    tab = visit("writer", f"/databases/{store}/tables/people")
    tab.follow("Delete")
    tab.look("delete")
    tab.press("Delete table")
    expect(tab.row("people", "#dropped")).to_contain_text(re.compile(r"\d+ (days|hours)"))
    tab.look("database")
    tab.press("Undrop")
    assert tab.row("people", "#tables").locator("td").all_inner_texts()[:2] == ["managed", "3"]

    folder = console.product.location(f"{store}.people")
    tab.follow("people")
    tab.follow("Delete")
    tab.get_by_label("Purge").check()
    tab.press("Delete table")
    tab.shows("Purged people.")
    expect(tab.locator("#dropped")).to_have_count(0)
    assert not folder.exists()


def test_names_comments_and_values_stay_text(console, visit, store):
    name = f"../{MARKUP}%2F?#"
    table = f"{store}.{quoted(name)}"
    console.product.sql(
        f"CREATE TABLE {table} ({quoted(MARKUP)} STRING COMMENT {literal(MARKUP)}) COMMENT {literal(MARKUP)};"
        f"INSERT INTO {table} VALUES ({literal(MARKUP)})"
    )
    tab = visit("writer", f"/databases/{store}")
    for link in (name, f"Edit {MARKUP}", "Preview", "Changes", "History", "Roll back to version 0", "Delete"):
        tab.follow(link)
        expect(tab.locator("h1")).to_have_text(name)
        expect(tab.locator("main img")).to_have_count(0)
    tab.press("Query")
    tab.press("Run")
    tab.shows("1 row", "#result")
    assert tab.cells() == [[MARKUP]]


def test_a_reader_is_offered_nothing_that_writes(console, visit, store):
    console.product.sql(PEOPLE.format(store) + f"; CREATE TABLE {store}.gone; DROP TABLE {store}.gone")
    tab = visit("reader", f"/databases/{store}")
    writing = re.compile("Create|Import|Delete|Undrop|Edit|Roll back|Add|Save|Users")
    for link in (None, "people", "Preview", "History", "Changes"):
        if link:
            tab.follow(link)
        assert tab.locator("a, button").filter(has_text=writing).all_inner_texts() == []
    assert tab.goto(f"/databases/{store}/tables/people/delete").status == 403
    tab.look("not-allowed")
    for path in ("/create/table", "/create/import"):
        assert "no database that you may write to" in tab.goto(path).text()


def test_chinese_a_narrow_dark_screen_and_the_keyboard(console, visit, store):
    console.product.sql(PEOPLE.format(store))
    path = f"/databases/{store}/tables/people/history"
    tab = visit("writer", path, locale="zh-CN")
    tab.shows("回滚到版本 1")
    expect(tab.locator("html")).to_have_attribute("lang", "zh-CN")
    tab.look("history-chinese")
    tab.goto(f"/databases/{store}/tables/peple")
    tab.shows("你是指 people 吗？")

    tab = visit("writer", path, viewport={"width": 420, "height": 800}, color_scheme="dark")
    tab.look("history-narrow-dark")
    for key in ("Tab", "Enter", "Tab", "Tab"):
        tab.keyboard.press(key)
    expect(tab.locator(":focus")).to_have_text(store)
