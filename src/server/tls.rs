//! What TLS needs on both servers.

use std::path::Path;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;

use crate::source::Diagnostic;

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but needs no toolchain beyond a C compiler"
)]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// The objects of one kind in a PEM file, of which there must be at least one.
pub fn read_pem<T: PemObject>(path: &Path, kind: &str) -> Result<Vec<T>, Diagnostic> {
    match T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<T>, _>>) {
        Ok(found) if found.is_empty() => Err(Diagnostic::new(format!("{} holds no {kind}", path.display()))),
        read => read.map_err(|error| Diagnostic::new(format!("cannot read {}: {error}", path.display()))),
    }
}
