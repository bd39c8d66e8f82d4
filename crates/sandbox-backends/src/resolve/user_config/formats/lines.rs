//! The formats in which each setting starts a line: `.npmrc`, `pip.conf` and `.condarc`.

use std::ops::Range;

use super::{Edit, Editor, Format, Setting};

const QUOTES: [char; 2] = ['"', '\''];

pub(super) fn rewrite(format: Format, text: &str, editor: &mut dyn Editor) -> String {
    let separators: &[char] = match format {
        Format::Yaml => &[':'],
        Format::Ini => &['=', ':'],
        _ => &['='],
    };
    let indent = |line: &str| line.len() - line.trim_start().len();
    let lines = text.split(['\n', '\r']).map(|line| without_comment(format, line));
    let mut lines = lines.filter(|line| !line.is_empty()).peekable();
    let mut edited = String::with_capacity(text.len());
    while let Some(first) = lines.next() {
        let is_header = first.trim_start().starts_with('[') || first == "---";
        let continues = |line: &&str| match format {
            _ if is_header => false,
            Format::Ini => indent(line) > indent(first),
            Format::Yaml => {
                indent(line) > indent(first) || line.trim_start().starts_with(['-', ']', '}'])
            }
            _ => false,
        };
        let mut whole = first.to_owned();
        while let Some(line) = lines.next_if(continues) {
            whole.extend(["\n", line]);
        }
        // What has no key is judged as a value, since it may be a stray token.
        let start = first.find(separators).filter(|_| !is_header).map_or(0, |at| at + 1);
        let key = whole[..start.saturating_sub(1)].trim().trim_matches(QUOTES);
        if let Some(value) = edit_items(key, &whole[start..], format == Format::Yaml, editor) {
            edited.extend([&whole[..start], &value, "\n"]);
        }
    }
    edited
}

/// Edits each item of a list or a map by itself. Returns `None` if that leaves nothing.
fn edit_items(key: &str, text: &str, is_yaml: bool, editor: &mut dyn Editor) -> Option<String> {
    let (mut edited, mut done) = (String::new(), 0);
    let (mut has_lost, mut has_kept) = (false, false);
    let mut items = items(text, is_yaml).into_iter().peekable();
    while let Some(range) = items.next() {
        let item = &text[range.clone()];
        let is_colon = |at: &usize| {
            item[*at..].starts_with(':')
                && (item[at + 1..].chars().next().is_none_or(char::is_whitespace)
                    || item[..*at].ends_with(QUOTES))
        };
        let colon = outside_quotes(item).find(is_colon).filter(|_| is_yaml);
        let name = colon.map(|at| item[..at].trim().trim_matches(QUOTES));
        let value = colon.map_or(item, |at| item[at + 1..].trim_start());
        let setting = Setting {
            key: &name.map_or(key.into(), |name| format!("{key}.{name}")),
            value,
            is_conditional: name.is_some_and(|it| it.contains("://")),
            program: None,
        };
        let new = match editor.edit(setting) {
            Edit::Keep => value.into(),
            Edit::Replace(new) => new,
            Edit::Remove => {
                // The item's dash or comma goes with it.
                edited += &text[done..range.start];
                edited.truncate(edited.trim_end_matches([' ', '\t', '-']).len());
                let next = items.peek().map_or(text.len(), |it| it.start);
                let rest = text[range.end..next].trim_start().strip_prefix(',');
                (done, has_lost) = (rest.map_or(range.end, |it| next - it.len()), true);
                continue;
            }
        };
        edited.extend([&text[done..range.end - value.len()], &new]);
        (done, has_kept) = (range.end, has_kept || !value.is_empty());
    }
    (has_kept || !has_lost).then(|| edited + &text[done..])
}

/// Finds the items of a value: its lines, and in YAML what stands between brackets and commas.
fn items(text: &str, is_yaml: bool) -> Vec<Range<usize>> {
    let (mut found, mut start, mut depth) = (Vec::new(), 0, 0);
    for at in outside_quotes(text).chain([text.len()]) {
        let item = text[start..at].trim_start();
        let item = item.strip_prefix("- ").filter(|_| is_yaml).map_or(item, str::trim_start);
        match text.as_bytes().get(at) {
            None | Some(b'\n') => {}
            Some(b'[' | b'{') if is_yaml && (item.is_empty() || item.ends_with(": ")) => depth += 1,
            // This one ends a `${NAME}`.
            Some(b'}') if item.rfind('{') > item.rfind('}') => continue,
            Some(b']' | b'}') if depth > 0 => depth -= 1,
            Some(b',') if depth > 0 => {}
            _ => continue,
        }
        // A key with no value is judged too.
        if !item.is_empty() || text.is_empty() {
            found.push(at - item.len()..at - item.len() + item.trim_end().len());
        }
        start = at + 1;
    }
    found
}

/// A comment starts a line or follows a space, since a password may hold its mark.
fn without_comment(format: Format, line: &str) -> &str {
    let marks: &[char] = if format == Format::Yaml { &['#'] } else { &['#', ';'] };
    let is_comment = |at: &usize| {
        line[*at..].starts_with(marks)
            && line[..*at].chars().next_back().is_none_or(char::is_whitespace)
    };
    line[..outside_quotes(line).find(is_comment).unwrap_or(line.len())].trim_end()
}

/// Returns the offset of each character that no quotes enclose. One within a word opens none.
fn outside_quotes(text: &str) -> impl Iterator<Item = usize> {
    let mut resume = 0;
    text.char_indices().filter_map(move |(at, character)| {
        if at >= resume
            && QUOTES.contains(&character)
            && text[..at].chars().next_back().is_none_or(|it| " \t\n[{,=".contains(it))
            && let Some(length) = text[at + 1..].find([character, '\n'])
            && text[at + 1 + length..].starts_with(character)
        {
            resume = at + length + 2;
        }
        (at >= resume).then_some(at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    struct RemovesSecrets;

    impl Editor for RemovesSecrets {
        fn edit(&mut self, setting: Setting<'_>) -> Edit {
            if setting.value == "secret" { Edit::Remove } else { Edit::Keep }
        }

        fn expand(&self, text: &str) -> String {
            text.into()
        }

        fn edit_subsection(&mut self, _: &str, _: &str) -> Option<String> {
            None
        }
    }

    #[test]
    fn a_removed_item_takes_only_a_comma_that_separates() {
        for (text, edited) in [
            ("a: [secret, b]", "a: [ b]\n"),
            ("a: [secret\n  , b]", "a: [ b]\n"),
            ("a: secret\n  ,b", "a:\n  ,b\n"),
            ("a:\n- secret\n ,", "a:\n\n ,\n"),
        ] {
            assert_eq!(rewrite(Format::Yaml, text, &mut RemovesSecrets), edited);
        }
    }
}
