//! Result files. They are tried before the run, and replaced whole or not at all.

use std::{
    fs::{self, OpenOptions, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::exit::Problem;

pub struct OutputFile(PathBuf);

impl OutputFile {
    /// Finds out, without touching it, whether the file can be written.
    pub fn check(path: &Path) -> Result<Self, Problem> {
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

    pub fn save(&self, content: &[u8]) -> Result<(), Problem> {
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
