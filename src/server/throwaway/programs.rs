//! Where a server's programs are installed.

use std::cmp::Reverse;
use std::env;
use std::path::{self, Path, PathBuf};

use itertools::Itertools;

use crate::server::{Error, Product, Result};

/// Where packages put programs that are not on the PATH. `{}` is the package's name.
const FOLDERS: [&str; 9] = [
    "/usr/lib/{}/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/{}*/bin",
    "/usr/local/opt/{}*/bin",
    "/home/linuxbrew/.linuxbrew/opt/{}*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
    "/usr/local/{}/bin",
    "/usr/sbin",
    "/usr/libexec",
];

pub struct Programs {
    /// It makes the data directory.
    pub initializer: PathBuf,
    pub server: PathBuf,
}

impl Programs {
    /// The PATH comes first, then the active conda environment, then each kind of package from its newest version.
    pub fn find(product: Product) -> Result<Self> {
        let package = product.to_string().to_lowercase();
        let path = env::var_os("PATH").unwrap_or_default();
        let conda = env::var_os("CONDA_PREFIX").map(|prefix| Path::new(&prefix).join("bin"));
        let installed = FOLDERS.iter().flat_map(|pattern| newest_first(&pattern.replace("{}", &package)));
        let folders = env::split_paths(&path).chain(conda).chain(installed);
        let mut folders = folders.flat_map(path::absolute);
        folders.find_map(|folder| Self::in_folder(product, &folder)).ok_or_else(|| missing(product))
    }

    fn in_folder(product: Product, folder: &Path) -> Option<Self> {
        let (server, initializers): (_, &[_]) = match product {
            Product::Postgres => ("postgres", &["initdb"]),
            Product::Mysql => ("mysqld", &["mysqld"]),
            Product::Mariadb => ("mariadbd", &["../bin/mariadb-install-db", "../scripts/mariadb-install-db"]),
        };
        let server = folder.join(server);
        let initializer = initializers.iter().map(|name| folder.join(name)).find(|path| path.is_file())?;
        // MariaDB installs itself under MySQL's name too, and its rules differ.
        let is_impostor = product == Product::Mysql && server.canonicalize().ok()?.ends_with("mariadbd");
        (server.is_file() && !is_impostor).then_some(Self { initializer, server })
    }
}

fn newest_first(pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let version = |folder: &PathBuf| {
        let folder = folder.canonicalize().unwrap_or_default();
        let numbers = folder.to_string_lossy();
        Reverse(numbers.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u32>).collect_vec())
    };
    glob::glob(pattern).expect("the patterns are valid").flatten().sorted_by_cached_key(version)
}

fn missing(product: Product) -> Error {
    let ways = match product {
        Product::Postgres => {
            "`apt install postgresql`, `brew install postgresql` or `conda install -c conda-forge postgresql`"
        }
        Product::Mysql => {
            "`apt install mysql-server`, `brew install mysql` or `conda install -c conda-forge mysql-server` \
             (for MariaDB, write `mariadb:`)"
        }
        Product::Mariadb => "`apt install mariadb-server` or `brew install mariadb`",
    };
    Error::unusable(
        format!("{product}'s server programs are not installed"),
        &format!("run {ways}; if they are installed, put their folder on the PATH"),
    )
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn versions_are_compared_as_numbers() {
        let folder = tempfile::tempdir().unwrap();
        let versions = ["9.6", "18", "15"].map(|version| folder.path().join(version));
        versions.iter().try_for_each(fs::create_dir).unwrap();
        let found = newest_first(&format!("{}/*", folder.path().display())).collect_vec();
        assert_eq!(found, [1, 2, 0].map(|place| versions[place].clone()));
    }

    #[test]
    fn mariadb_does_not_pass_for_mysql() {
        let folder = tempfile::tempdir().unwrap();
        let program = |name| folder.path().join(name);
        fs::write(program("mariadbd"), "").unwrap();
        std::os::unix::fs::symlink("mariadbd", program("mysqld")).unwrap();
        assert!(Programs::in_folder(Product::Mysql, folder.path()).is_none());
        fs::rename(program("mariadbd"), program("mysqld")).unwrap();
        assert!(Programs::in_folder(Product::Mysql, folder.path()).is_some());
    }
}
