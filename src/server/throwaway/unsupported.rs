//! Without Unix's process groups, nothing would end a server that racelab leaves behind.

use super::{Durability, Error, Product, Result};

pub struct Throwaway {
    pub port: u16,
    pub password: String,
}

impl Throwaway {
    pub fn is_installed(_: Product) -> bool {
        false
    }

    pub fn start(product: Product, _: Durability) -> Result<Self> {
        Err(Error::unusable(
            format!("racelab cannot start {product} on this system"),
            "give `--db` a server's URL",
        ))
    }

    pub fn stop(&self) {}
}
