"""Tests of the MySQL connector that hold for MariaDB word for word."""

# ruff: noqa: F401
from tests.connectors.mysql.test_access import (
    test_certificate_checks,
    test_passwords,
    test_unknown_database_and_unusable_accounts,
)
from tests.connectors.mysql.test_alterations import (
    test_a_change_outside_the_log_is_caught,
    test_ddl_that_a_copy_reflects_is_not_applied_again,
    test_ddl_that_changes_no_definition_is_silent,
    test_no_position_holds_ddl_before_its_alteration,
    test_only_a_table_that_is_gone_counts_as_dropped,
    test_other_keys_and_generated_columns,
    test_renamed_tables,
    test_renamings_that_need_a_reread,
    test_what_cannot_be_derived_names_its_cause,
    test_widenings_keep_every_value,
)
from tests.connectors.mysql.test_catalog_cost import (
    queries,
    test_a_table_that_changes_before_its_turn_is_read_as_it_is,
    test_an_unchanged_catalog_is_not_read_again,
    test_each_kind_of_change_is_still_found,
    test_the_cost_follows_the_tables_asked_for,
)
from tests.connectors.mysql.test_defaults import (
    test_a_default_that_is_dropped_before_the_log_is_read,
    test_a_strict_mode_vouches_for_the_values,
    test_any_default_is_exact_or_causes_a_reread,
    test_new_labels_anywhere,
    test_routine_defaults_need_no_reread,
    test_text_from_a_client_in_another_character_set,
)
from tests.connectors.mysql.test_foreign_keys import (
    test_a_copy_that_is_ahead_hides_no_action_from_its_children,
    test_a_definition_without_keys_is_re_read_once_at_most,
    test_actions_follow_the_keys_of_their_time,
    test_declarations_lead_to_the_catalogs_keys,
)
from tests.connectors.mysql.test_hosted import (
    rds,
    test_check_reports_rds_in_its_own_terms,
    test_housekeeping_that_is_logged_as_statements_concerns_no_table,
    test_rds_keeps_binlogs_by_its_own_setting,
)
from tests.connectors.mysql.test_incremental_snapshot import (
    source,
    test_a_chunk_neither_waits_for_writers_nor_holds_anything,
    test_a_cursor_outlives_its_process_and_all_but_a_new_order,
    test_a_locked_changed_or_vanished_table_yields_nothing,
    test_a_table_is_measured_rather_than_estimated,
    test_chunks_under_writes_join_the_log,
    test_tables_without_an_order_to_go_by_are_read_whole,
)
from tests.connectors.mysql.test_key_losses import test_every_image_counts_its_adjusted_keys
from tests.connectors.mysql.test_omitted_columns import (
    test_a_default_that_is_lost_is_not_guessed,
    test_a_virtual_column_is_no_constant,
    test_every_kind_of_default,
    test_the_defaults_of_a_table_that_is_empty_again,
)
from tests.connectors.mysql.test_partition_bounds import (
    test_a_zero_date_is_not_guessed_at,
    test_random_partitions_hold_the_rows_that_the_server_says,
)
from tests.connectors.mysql.test_snapshot import test_snapshots_under_writes_join_the_log
from tests.connectors.mysql.test_stream import (
    test_a_killed_connection_is_not_reopened,
    test_a_silent_connection_is_noticed,
    test_changes_come_in_order_with_their_transactions,
    test_only_the_same_warehouse_and_source_displace_a_reader,
    test_resuming_across_files_repeats_and_loses_nothing,
    test_timestamps_follow_commits_and_advance_when_idle,
    test_truncate_keeps_its_place_among_the_rows,
)
from tests.connectors.mysql.test_unlogged_changes import test_ddl, test_rows_without_names
from tests.connectors.mysql.test_values import (
    test_arrow_types,
    test_every_narrow_decimal,
    test_values_around_the_packet_size,
)
from tests.connectors.mysql.test_virtual_columns import (
    test_a_table_with_the_writers_values_is_mended_by_an_upgrade,
    test_logged_rows_are_computed_again_in_utc,
    test_only_columns_that_may_depend_on_the_session_are_marked,
)
