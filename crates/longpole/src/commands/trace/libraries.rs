//! The libraries that the user chooses for the program.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};

use crate::flags::with_switches;

with_switches! {
    #[command(next_help_heading = "Libraries")]
    struct Libraries {
        #[arg(hide = true)]
        switch readlink,
        #[arg(hide = true)]
        switch realpath,
        ;
        /// Put these in front of the program's LD_PRELOAD
        #[arg(long, value_name = "LIBRARY", num_args = 0.., value_delimiter = ':')]
        preload: Vec<OsString>,
        /// Use the rocprofiler-sdk of this ROCm
        #[arg(long, value_name = "PATH")]
        rocm_root: Option<PathBuf>,
        /// Use librocprofiler-sdk.so.N
        #[arg(long, value_name = "N")]
        sdk_soversion: Option<u32>,
        /// Use librocprofiler-sdk.so.X.Y.Z
        #[arg(long, value_name = "X.Y.Z")]
        sdk_version: Option<String>,
    }
}

impl Libraries {
    pub fn chooses_sdk(&self) -> bool {
        self.rocm_root.is_some() || self.sdk_soversion.is_some() || self.sdk_version.is_some()
    }

    pub fn preloaded(&self) -> Result<Vec<OsString>> {
        let libraries = self.preload.iter().filter(|library| !library.is_empty());
        for library in libraries.clone() {
            let (bytes, name) = (library.as_encoded_bytes(), library.display());
            ensure!(
                !bytes.contains(&b' '),
                "cannot preload {name}: LD_PRELOAD allows no blank in a path. Link to it from elsewhere"
            );
            // The loader searches for a bare name, and expands $LIB.
            ensure!(
                !bytes.contains(&b'/') || bytes.contains(&b'$') || Path::new(library).is_file(),
                "cannot preload {name}: there is no such file. Check its path"
            );
        }
        Ok(libraries.cloned().collect())
    }

    /// For the program.
    pub fn variables(&self) -> Result<Vec<(&'static str, OsString)>> {
        if !self.chooses_sdk() {
            return Ok(Vec::new());
        }
        let usual = env::var_os("ROCM_PATH").filter(|path| !path.is_empty()).map(PathBuf::from);
        let root = self.rocm_root.clone().or(usual).unwrap_or("/opt/rocm".into());
        let folder = std::path::absolute(root.join("lib"))?;
        let mut search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        search_path.push(if search_path.is_empty() { "" } else { ":" });
        search_path.push(&folder);
        Ok(vec![
            ("ROCPROFILER_REGISTER_LIBRARY", self.sdk_in(&folder)?.into()),
            ("LD_LIBRARY_PATH", search_path),
        ])
    }

    fn sdk_in(&self, folder: &Path) -> Result<PathBuf> {
        let chosen = self.sdk_version.clone().or(self.sdk_soversion.map(|it| it.to_string()));
        let endings = match chosen {
            Some(version) => vec![format!(".{version}")],
            None => ["", ".1", ".0"].map(String::from).into(),
        };
        let path = |ending: &String| folder.join(format!("librocprofiler-sdk.so{ending}"));
        let file = endings.iter().map(path).find(|path| path.is_file()).ok_or_else(|| {
            anyhow!(
                "{} does not exist. Check --rocm-root, --sdk-version and --sdk-soversion, or leave them out to use what the program's ROCm has",
                path(&endings[0]).display()
            )
        })?;
        let resolved = match (self.realpath, self.readlink) {
            (Some(true), _) => fs::canonicalize(&file),
            (_, Some(true)) if file.is_symlink() => fs::read_link(&file).map(|to| folder.join(to)),
            _ => return Ok(file),
        };
        resolved.with_context(|| format!("cannot follow {}", file.display()))
    }
}
