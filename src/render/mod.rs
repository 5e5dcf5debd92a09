//! Results as text for people.

pub mod audit;
pub mod devices;
pub mod doctor;
mod figures;
pub mod report;

use comfy_table::{CellAlignment, Table, presets};

/// Columns two spaces apart, the first `text_columns` to the left and the rest to the right.
/// A column that is empty below its heading is left out.
fn table(rows: Vec<Vec<String>>, text_columns: usize) -> String {
    let width = rows.first().map_or(0, Vec::len);
    let kept: Vec<_> = (0..width)
        .filter(|column| rows.len() == 1 || rows[1..].iter().any(|row| !row[*column].is_empty()))
        .collect();
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .add_rows(rows.iter().map(|row| kept.iter().map(|column| &row[*column])));
    for (column, origin) in table.column_iter_mut().zip(&kept) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if *origin < text_columns {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    table.trim_fmt()
}

fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(str::to_owned).to_vec()
}

fn join<T: ToString>(items: impl IntoIterator<Item = T>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}

/// Empty for what was not measured.
fn cell<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map(show).unwrap_or_default()
}
