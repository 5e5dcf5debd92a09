//! Where a result goes. Files are tried before the run, and replaced whole or not at all.

use std::{
    fs::{self, OpenOptions, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use rbench_bench::report::Verdict;
use serde::Serialize;
use tempfile::NamedTempFile;

use crate::{console, exit::Problem};

pub struct Results {
    as_json: bool,
    files: Vec<OutputFile>,
}

impl Results {
    pub fn new(as_json: bool, paths: &[PathBuf]) -> Result<Self, Problem> {
        let check = |path: &PathBuf| match path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("json") => OutputFile::check(path),
            _ => Err(Problem::usage(format!(
                "cannot tell the format of {}: its name must end in .json",
                path.display()
            ))),
        };
        Ok(Self { as_json, files: paths.iter().map(check).collect::<Result<_, _>>()? })
    }

    /// Returns the exit status. Every place is tried, so that one full disk does not lose the
    /// result everywhere; but a pass that could not be saved is no success.
    pub fn deliver(&self, result: &impl Serialize, verdict: Verdict, text: impl FnOnce() -> String) -> u8 {
        let document = console::json(result);
        let mut outcomes: Vec<_> =
            self.files.iter().map(|file| file.save(format!("{document}\n").as_bytes())).collect();
        outcomes.push(console::print(if self.as_json { document } else { text() }));
        let troubles: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(Problem::report).collect();
        [verdict.exit_status()].into_iter().chain(troubles).find(|status| *status != 0).unwrap_or(0)
    }
}

struct OutputFile(PathBuf);

impl OutputFile {
    /// Finds out, without touching it, whether the file can be written.
    fn check(path: &Path) -> Result<Self, Problem> {
        // Through a link, it is the target that is replaced.
        let file = Self(fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()));
        let tried = match fs::metadata(&file.0) {
            Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            Ok(found) if !found.is_file() => Ok(()),
            Ok(_) => OpenOptions::new().append(true).open(&file.0).and_then(|_| file.draft()).map(drop),
            Err(_) => file.draft().map(drop),
        };
        tried
            .map(|()| file)
            .map_err(|cause| Problem::usage(format!("cannot write {}: {}", path.display(), cause.kind())))
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder =
            self.0.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let permissions =
            fs::metadata(&self.0).map_or(Permissions::from_mode(0o666), |found| found.permissions());
        tempfile::Builder::new().prefix(".rbench-").permissions(permissions).tempfile_in(folder)
    }

    fn save(&self, content: &[u8]) -> Result<(), Problem> {
        let replace = || {
            let mut draft = self.draft()?;
            draft.as_file_mut().write_all(content)?;
            draft.as_file().sync_all()?;
            draft.persist(&self.0).map(drop).map_err(|refusal| refusal.error)
        };
        let is_special = fs::metadata(&self.0).is_ok_and(|found| !found.is_file());
        if is_special { fs::write(&self.0, content) } else { replace() }.map_err(|cause| {
            Problem::unavailable(format!(
                "cannot write {}: {cause}; an earlier file is unchanged",
                self.0.display()
            ))
        })
    }
}
