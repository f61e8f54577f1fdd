//! Typed access to TOML that remembers where each value stood.

use std::ops::{Range, RangeInclusive};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::error::Mistake;
use crate::{Cores, Mib, closest};

/// Linux passes a program no longer argument or variable.
const MAX_TEXT_BYTES: usize = 128 << 10;
const MAX_MEMORY: Mib = Mib(64 << 20);

pub(super) type Result<T> = std::result::Result<T, Mistake>;

/// A value and the key that it stands under.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    key: &'a Spanned<DeString<'a>>,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub fn key(self) -> &'a str {
        self.key.get_ref()
    }

    pub fn span(self) -> Range<usize> {
        self.value.span()
    }

    pub fn key_span(self) -> Range<usize> {
        self.key.span()
    }

    pub fn wrong(self, cause: impl Into<String>, fix: impl Into<String>) -> Mistake {
        Mistake::new(self.span(), cause, fix)
    }

    pub fn wrong_key(self, cause: impl Into<String>, fix: impl Into<String>) -> Mistake {
        Mistake::new(self.key.span(), cause, fix)
    }

    fn not(self, wanted: &str, example: &str) -> Mistake {
        self.wrong(format!("`{}` must be {wanted}", self.key()), format!("write it like `{} = {example}`", self.key()))
    }

    pub fn text(self) -> Result<&'a str> {
        match self.value.get_ref().as_str() {
            None => Err(self.not("text", "\"...\"")),
            Some(text) if text.contains('\0') => Err(self.wrong("text cannot hold a NUL character", "remove it")),
            Some(text) if text.len() > MAX_TEXT_BYTES => {
                Err(self.wrong(format!("this text is longer than {} KiB", MAX_TEXT_BYTES >> 10), "put it in a file"))
            }
            Some(text) => Ok(text),
        }
    }

    /// Text, or a number or boolean as it was written.
    pub fn scalar(self) -> Result<String> {
        match self.value.get_ref() {
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            _ => self.text().map(str::to_owned),
        }
    }

    pub fn flag(self) -> Result<bool> {
        self.value.get_ref().as_bool().ok_or_else(|| self.not("true or false, without quotes", "true"))
    }

    pub fn number(self, range: RangeInclusive<f64>) -> Result<f64> {
        let number = match self.value.get_ref() {
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n as f64),
            DeValue::Float(number) => number.as_str().parse().ok(),
            _ => return Err(self.not("a number, without quotes or a unit", "2")),
        };
        number
            .filter(|number| range.contains(number))
            .ok_or_else(|| self.not(&format!("from {} to {}", range.start(), range.end()), "2"))
    }

    pub fn whole(self, range: RangeInclusive<u16>) -> Result<u16> {
        let number = self.number(f64::from(*range.start())..=f64::from(*range.end()))?;
        if number.fract() == 0.0 { Ok(number as u16) } else { Err(self.not("a whole number", "2")) }
    }

    pub fn cores(self, least: f64) -> Result<Cores> {
        self.number(least..=1e6).map(Cores)
    }

    pub fn memory(self) -> Result<Mib> {
        match self.scalar().ok().and_then(|text| text.parse().ok()) {
            Some(memory) if memory <= MAX_MEMORY => Ok(memory),
            _ => Err(self.not("a number and a unit, from 1MiB to 64TiB", "\"512MiB\"")),
        }
    }

    /// From `least` seconds to a day.
    pub fn duration(self, least: u64) -> Result<Duration> {
        let signed =
            self.scalar().ok().and_then(|text| text.trim().to_lowercase().parse::<jiff::SignedDuration>().ok());
        (signed.and_then(|signed| Duration::try_from(signed).ok()))
            .filter(|duration| (least..=86_400).contains(&duration.as_secs()))
            .ok_or_else(|| self.not(&format!("a number and a unit, from {least}s to 24h"), "\"90s\""))
    }

    /// One of `choices`, in any letter case.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?.trim();
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        chosen.map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.wrong(format!("`{}` cannot be `{text}`", self.key()), suggestion(text, &names))
        })
    }

    /// A path that starts from `folder` unless it is absolute.
    pub fn path(self, folder: &Path) -> Result<PathBuf> {
        match self.text()?.trim() {
            text if text.is_empty() || text.starts_with('~') => Err(self.not("a path, without `~`", "\"./file\"")),
            text => Ok(folder.join(text).components().filter(|part| *part != Component::CurDir).collect()),
        }
    }

    /// The items of a list, of which there is at least one. A lone value is a list of one.
    pub fn items(self, most: usize) -> Result<Vec<Self>> {
        match self.value.get_ref().as_array() {
            None => Ok(vec![self]),
            Some(items) if items.is_empty() => Err(self.not("a list of at least one item", "[\"...\"]")),
            Some(items) if items.len() > most => Err(self.too_many(most)),
            Some(items) => Ok(items.iter().map(|value| Self { key: self.key, value }).collect()),
        }
    }

    pub fn is_list(self) -> bool {
        self.value.get_ref().is_array()
    }

    pub fn is_empty_list(self) -> bool {
        self.value.get_ref().as_array().is_some_and(|items| items.is_empty())
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    /// The entries of a table whose keys the user chooses, in the order of the file.
    pub fn entries(self, most: usize) -> Result<Vec<Self>> {
        let table = self.as_table()?;
        if table.len() > most { Err(self.too_many(most)) } else { Ok(in_order(table)) }
    }

    /// A table that has none but `keys`.
    pub fn table(self, keys: &'static [&'static str]) -> Result<Table<'a>> {
        Table::checked(self.as_table()?, self.key(), self.key.span(), keys)
    }

    fn as_table(self) -> Result<&'a DeTable<'a>> {
        self.value.get_ref().as_table().ok_or_else(|| {
            let fix = "head it in single brackets, like `[app.NAME]`, or write `{ key = value }`";
            self.wrong_key(format!("`{}` must be a table", self.key()), fix)
        })
    }

    fn too_many(self, most: usize) -> Mistake {
        self.wrong_key(format!("`{}` has more than {most} items", self.key()), "remove some, or split them up")
    }
}

/// A table of settings.
pub(super) struct Table<'a> {
    entries: &'a DeTable<'a>,
    name: &'a str,
    heading: Range<usize>,
    keys: &'static [&'static str],
}

impl<'a> Table<'a> {
    pub fn root(entries: &'a DeTable<'a>, keys: &'static [&'static str]) -> Result<Self> {
        match in_order(entries).into_iter().find(|entry| !keys.contains(&entry.key())) {
            Some(stray) if closest(stray.key(), keys.iter().copied()).is_none() => {
                let cause = format!("`{}` is outside any application", stray.key());
                Err(stray.wrong_key(cause, "put an application's settings under `[app.NAME]`"))
            }
            _ => Self::checked(entries, "manifest", 0..0, keys),
        }
    }

    fn checked(
        entries: &'a DeTable<'a>,
        name: &'a str,
        heading: Range<usize>,
        keys: &'static [&'static str],
    ) -> Result<Self> {
        let Some(stray) = in_order(entries).into_iter().find(|entry| !keys.contains(&entry.key())) else {
            return Ok(Self { entries, name, heading, keys });
        };
        let key = stray.key();
        let fix = if super::app::KEYS.contains(&key) {
            "move it up, directly under `[app.NAME]`".to_owned()
        } else if let Some(runtime) = super::program::runtime_with(key) {
            format!("move it under `[app.NAME.{runtime}]`")
        } else {
            suggestion(key, keys)
        };
        Err(stray.wrong_key(format!("`{name}` has no setting `{key}`"), fix))
    }

    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        debug_assert!(self.keys.contains(&key), "`{key}` is missing from its table's list of keys");
        self.entries.get_key_value(key).map(|(key, value)| Value { key, value })
    }

    pub fn takes(&self, key: &str) -> bool {
        self.keys.contains(&key)
    }

    /// For a setting that only some kinds of table take.
    pub fn get_if_known(&self, key: &str) -> Option<Value<'a>> {
        self.takes(key).then(|| self.get(key))?
    }

    pub fn read<T>(&self, key: &str, read: impl FnOnce(Value<'a>) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn require(&self, key: &str, example: &str) -> Result<Value<'a>> {
        self.get(key).ok_or_else(|| self.lacks(&format!("`{key}`"), format!("add a line like `{key} = {example}`")))
    }

    pub fn lacks(&self, what: &str, fix: impl Into<String>) -> Mistake {
        Mistake::new(self.heading.clone(), format!("`{}` needs {what}", self.name), fix)
    }

    /// The one of `keys` that is set, if any is.
    pub fn at_most_one<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> Result<Option<Value<'a>>> {
        let mut set = keys.into_iter().filter_map(|key| self.get_if_known(key));
        match (set.next(), set.next()) {
            (Some(first), Some(second)) => {
                let cause = format!("`{}` and `{}` cannot both be set", first.key(), second.key());
                Err(second.wrong_key(cause, "remove one of them"))
            }
            (first, _) => Ok(first),
        }
    }
}

fn in_order<'a>(table: &'a DeTable<'a>) -> Vec<Value<'a>> {
    let mut entries: Vec<_> = table.iter().map(|(key, value)| Value { key, value }).collect();
    entries.sort_by_key(|entry| entry.key.span().start);
    entries
}

fn suggestion(word: &str, choices: &[&str]) -> String {
    match closest(word, choices.iter().copied()) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None => format!("use one of `{}`", choices.join("`, `")),
    }
}
