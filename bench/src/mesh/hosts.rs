//! Lists of hosts, as people write them.

use std::net::IpAddr;

use crate::ranges::{numbers, words};

pub const MOST_HOSTS: usize = 16384;
/// Names may be long, and each range of one doubles the work of refusing it.
const LONGEST_NAME: usize = 1 << 16;

/// `a,b`, `node[01-16]`, `rack[1-2]n[1,5-7]`, or several of them. The order and repeats are kept.
pub fn parse_list(text: &str) -> Result<Vec<String>, String> {
    let mut hosts = Vec::new();
    words(text).into_iter().try_for_each(|word| expand(word, &mut hosts)).map(|()| hosts)
}

/// Lists on lines, with `#` comments. What MPI's and Ansible's files add is passed over:
/// `slots=4`, `node1:4` and `[group]`.
pub fn parse_file(text: &str) -> Result<Vec<String>, String> {
    let mut hosts = Vec::new();
    for (number, line) in
        text.trim_start_matches('\u{feff}').replace("\r\n", "\n").split(['\n', '\r']).enumerate()
    {
        let line = line.split('#').next().unwrap_or_default().trim();
        let is_group = line
            .strip_prefix('[')
            .and_then(|it| it.strip_suffix(']'))
            .is_some_and(|name| name.starts_with(char::is_alphabetic) && name.parse::<IpAddr>().is_err());
        let words: Vec<_> = words(line).into_iter().filter(|word| !word.contains('=') && !is_group).collect();
        let addresses = words.iter().filter(|word| word.parse::<IpAddr>().is_ok()).count();
        let added = if addresses > 0 && addresses < words.len() {
            Err("an address beside a name may be one host or two: keep one of them, or give each a line"
                .into())
        } else {
            words.into_iter().try_for_each(|word| expand(without_slots(word), &mut hosts))
        };
        added.map_err(|message| format!("line {}: {message}", number + 1))?;
    }
    Ok(hosts)
}

/// `root@node1` is `node1`.
pub fn without_user(host: &str) -> &str {
    host.rsplit('@').next().unwrap_or(host)
}

fn without_slots(word: &str) -> &str {
    word.split_once(':').filter(|(_, slots)| slots.parse::<u32>().is_ok()).map_or(word, |(host, _)| host)
}

fn expand(word: &str, hosts: &mut Vec<String>) -> Result<(), String> {
    if word.len() > LONGEST_NAME {
        return Err(format!("a name is longer than {LONGEST_NAME} bytes"));
    }
    let too_many = format!("there are more than {MOST_HOSTS} hosts");
    let bare =
        word.strip_prefix('[').and_then(|it| it.strip_suffix(']')).filter(|it| it.parse::<IpAddr>().is_ok());
    let (mut names, mut rest) = (vec![String::new()], bare.unwrap_or(word));
    while let Some((before, after)) = rest.split_once('[') {
        let (ranges, after) =
            after.split_once(']').ok_or_else(|| format!("`{word}` has a [ without its ]"))?;
        let numbers = numbers(ranges, (MOST_HOSTS - hosts.len()) / names.len(), &too_many)
            .map_err(|why| format!("`{word}`: {why}"))?;
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{before}{number}")))
            .collect();
        check(&names[0])?;
        rest = after;
    }
    for name in names.into_iter().map(|name| name + rest) {
        check(&name)?;
        hosts.push(name);
    }
    if hosts.len() > MOST_HOSTS { Err(too_many) } else { Ok(()) }
}

/// What passes here means nothing to a shell, to a launcher's flags or to its host file.
fn check(name: &str) -> Result<(), String> {
    let host = without_user(name);
    let is_plain = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let is_user_plain = name.strip_suffix(host).and_then(|user| user.strip_suffix('@')).is_none_or(is_plain);
    if is_user_plain && name.len() <= 255 && (is_plain(host) || host.parse::<IpAddr>().is_ok()) {
        return Ok(());
    }
    let shown: String = name.chars().take(80).collect();
    Err(format!(
        "`{shown}` is not a host's name or address: use letters, digits, `.`, `_` and `-`, and no port"
    ))
}
