//! Numbers as spreadsheets write them: with either decimal mark, and perhaps in groups of three.

use anyhow::{Result, bail};
use itertools::Itertools;

use super::columns;
use super::row::Row;

/// These part groups in some countries, and are nowhere a decimal mark.
const GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// `cell` with a decimal point and no groups, if it is a number with that `decimal_mark`.
fn plain(cell: &str, decimal_mark: char) -> Option<String> {
    let other_mark = if decimal_mark == '.' { ',' } else { '.' };
    let (whole, fraction) = cell.split_at(cell.find(decimal_mark).unwrap_or(cell.len()));
    let mut groups = whole.split(|letter| letter == other_mark || GROUP_MARKS.contains(&letter));
    let first = groups.next()?;
    let may_lead = (1..=3).contains(&first.len()) && !first.starts_with('0');
    let is_group =
        |group: &str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
    if !groups.clone().all(|group| may_lead && is_group(group)) {
        return None;
    }
    let text = format!("{first}{}{}", groups.join(""), fraction.replacen(decimal_mark, ".", 1));
    (0.0..=1e30).contains(&text.parse::<f64>().ok()?).then_some(text)
}

/// The one mark under which every measure of these rows, each with its line, is a number.
pub(super) fn decimal_mark(rows: &[(u64, Row)]) -> Result<char> {
    let cells = rows.iter().flat_map(|(line, row)| {
        columns::measures().map(move |column| (line, column, row.text(column)))
    });
    let mut cells = cells.filter(|(.., cell)| !cell.is_empty());
    let misfit = |mark| cells.clone().find_position(|(.., cell)| plain(cell, mark).is_none());
    match (misfit('.'), misfit(',')) {
        (None, Some(_)) => Ok('.'),
        (Some(_), None) => Ok(','),
        (None, None) => match cells.find(|(.., cell)| cell.contains(',')) {
            None => Ok('.'),
            Some((line, column, cell)) => bail!(
                "line {line}: {column} is {cell:?}, and no other number shows whether the comma is a decimal mark; save the file with decimal points and no groups"
            ),
        },
        // The mark that fits for longer is the file's.
        (Some(with_point), Some(with_comma)) => {
            let (mark, (_, (line, column, cell))) =
                if with_point.0 >= with_comma.0 { ('.', with_point) } else { (',', with_comma) };
            bail!("line {line}: {column} is {cell:?}, expected a number such as 1{mark}25")
        }
    }
}

/// With its numbers as we write them.
pub(super) fn made_plain(mut row: Row, decimal_mark: char) -> Row {
    for (column, cell) in row.0.iter_mut().filter(|(column, _)| columns::numeric().contains(column))
    {
        if let Some(number) = plain(cell, decimal_mark) {
            // pandas writes 2 as 2.0 in a column that has gaps.
            let count = number.strip_suffix(".0").filter(|_| columns::COUNTS.contains(column));
            *cell = count.unwrap_or(&number).into();
        }
    }
    row
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cells: &[&str]) -> Result<Vec<f64>> {
        let row = |cell| Row::default().with_text(columns::MEAN, cell);
        let rows = (1..).zip(cells.iter().map(row)).collect_vec();
        let mark = decimal_mark(&rows)?;
        Ok(rows
            .into_iter()
            .map(|(_, row)| made_plain(row, mark).number(columns::MEAN).unwrap())
            .collect())
    }

    #[test]
    fn the_other_numbers_settle_what_a_mark_means() {
        assert_eq!(read(&["1,234", "0,500", "7,8E-05"]).unwrap(), [1.234, 0.5, 7.8e-5]);
        assert_eq!(read(&["1,234", "2.5", "1'000.5"]).unwrap(), [1234.0, 2.5, 1000.5]);
        assert_eq!(read(&["1.234", "2,5", "1 000,5"]).unwrap(), [1234.0, 2.5, 1000.5]);
        assert_eq!(read(&["1.234", "7"]).unwrap(), [1.234, 7.0]);
    }

    #[test]
    fn a_mark_that_nothing_settles_is_refused() {
        for (cells, cause) in [
            (["7", "1,234"], "line 2: met (ms) is \"1,234\", and no other number"),
            (["2,5", "2.5"], "line 2: met (ms) is \"2.5\", expected a number such as 1,25"),
            (["2.5", "-1"], "line 2: met (ms) is \"-1\", expected a number such as 1.25"),
        ] {
            assert!(read(&cells).unwrap_err().to_string().starts_with(cause), "{cells:?}");
        }
    }
}
