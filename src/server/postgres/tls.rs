//! TLS by libpq's rules: the certificate is checked whenever there is an authority to check it
//! against, and its name only under `verify-full`.
//!
//! rustls follows the web's rules, which refuse the certificates that PostgreSQL's manual has users
//! make: a self-signed authority that serves itself, X.509 version 1, and a host named only in the
//! subject. [`Verifier`] takes these three too.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, SignatureVerificationAlgorithm, UnixTime,
};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{Decode, Encode, oid::ObjectIdentifier};
use x509_cert::{Certificate, Version};

use crate::server::address::{Options, in_home};
use crate::server::tls::{provider, read_pem};
use crate::source::Diagnostic;

/// Takes the options that it has used out of `options`.
pub fn connector(mode: &str, options: &mut Options) -> Result<ClientConfig, Diagnostic> {
    let defaults = [
        ("sslrootcert", "root.crt"),
        ("sslcrl", "root.crl"),
        ("sslcert", "postgresql.crt"),
        ("sslkey", "postgresql.key"),
    ];
    let [roots, revocations, certificate, key] = defaults.map(|(name, file)| {
        options.remove(name).map_or_else(|| in_home(".postgresql").join(file), PathBuf::from)
    });
    let [oldest, newest, sends_certificate, sends_name] =
        ["ssl_min_protocol_version", "ssl_max_protocol_version", "sslcertmode", "sslsni"]
            .map(|name| options.remove(name).unwrap_or_default());
    let versions = match (oldest.to_lowercase().as_str(), newest.to_lowercase().as_str()) {
        ("tlsv1.3", _) => &[&TLS13][..],
        (_, "tlsv1.2") => &[&TLS12],
        _ => &[&TLS13, &TLS12],
    };
    let (provider, is_used) = (Arc::new(provider()), mode != "disable");
    let trust = match mode.starts_with("verify") || is_used && roots.exists() {
        true => Some(Trust::read(&roots, &revocations, provider.clone())?),
        false => None,
    };
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(versions)
        .expect("ring has both versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier {
            trust,
            checks_name: mode == "verify-full",
            algorithms,
        }));
    let mut config = if is_used && sends_certificate != "disable" && certificate.exists() {
        let signer = provider
            .key_provider
            .load_private_key(read_pem::<PrivateKeyDer>(&key, "unencrypted key")?.remove(0));
        let signer =
            signer.map_err(|error| Diagnostic::new(format!("cannot use {}: {error}", key.display())))?;
        let identity = CertifiedKey::new(read_pem(&certificate, "certificate")?, signer);
        builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
    } else {
        builder.with_no_client_auth()
    };
    (config.enable_sni, config.alpn_protocols) = (sends_name != "0", vec![b"postgresql".to_vec()]);
    Ok(config)
}

#[derive(Debug)]
struct Verifier {
    /// With `None`, any certificate will do.
    trust: Option<Trust>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Trust {
    web: Arc<WebPkiServerVerifier>,
    authorities: Vec<Certificate>,
    has_revocations: bool,
}

impl Trust {
    fn read(roots: &Path, revocations: &Path, provider: Arc<CryptoProvider>) -> Result<Self, Diagnostic> {
        let mut found = match roots == "system" {
            true => rustls_native_certs::load_native_certs().certs,
            false => read_pem(roots, "certificate").map_err(|error| {
                error.help("name the server's authority with `sslrootcert=FILE`, or a public one with `sslrootcert=system`")
            })?,
        };
        found.retain(|root| parse(root).is_ok_and(|root| is_current(&root, UnixTime::now())));
        let authorities = found.iter().flat_map(parse).collect();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(found);
        let has_revocations = revocations.exists();
        let lists = if has_revocations { read_pem(revocations, "revocation list")? } else { Vec::new() };
        let web = WebPkiServerVerifier::builder_with_provider(store.into(), provider).with_crls(lists);
        let web = web.enforce_revocation_expiration().build();
        let web = web.map_err(|error| {
            Diagnostic::new(format!("cannot verify a server with {}: {error}", roots.display()))
        })?;
        Ok(Self { web, authorities, has_revocations })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        encoded: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let certificate = parse(encoded)?;
        // Only rustls applies name constraints and revocation lists, so where there are any it has the last word.
        let limits_names = |issuer: &Certificate| has_extension(issuer, rfc5280::ID_CE_NAME_CONSTRAINTS);
        let is_constrained = trust.authorities.iter().any(limits_names)
            || intermediates
                .iter()
                .any(|issuer| parse(issuer).ok().is_none_or(|issuer| limits_names(&issuer)));
        let has_signed = |authority: &Certificate| {
            let (body, signature) = (certificate.tbs_certificate.to_der(), certificate.signature.raw_bytes());
            body.is_ok_and(|body| is_signed_by(authority, self.algorithms.all, &body, signature))
        };
        let is_vouched_for = || {
            trust.authorities.contains(&certificate)
                || certificate.tbs_certificate.version == Version::V1
                    && trust.authorities.iter().any(has_signed)
        };
        // rustls checks the name last, so an error about the name means that the chain is good.
        match trust.web.verify_server_cert(encoded, intermediates, host, ocsp, now) {
            Ok(verified) => return Ok(verified),
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => {}
            Err(_)
                if !is_constrained
                    && !trust.has_revocations
                    && is_current(&certificate, now)
                    && is_vouched_for() => {}
            Err(error) => return Err(error),
        }
        if self.checks_name && has_extension(&certificate, rfc5280::ID_CE_SUBJECT_ALT_NAME) {
            rustls::client::verify_server_name(&encoded.try_into()?, host)?;
        } else if self.checks_name && (is_constrained || !subject_names(&certificate, &host.to_str())) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let (certificate, mut schemes) = (parse(certificate)?, self.algorithms.mapping.iter());
        let is_valid = schemes.any(|(scheme, algorithms)| {
            *scheme == signed.scheme && is_signed_by(&certificate, algorithms, message, signed.signature())
        });
        is_valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(certificate)?.tbs_certificate.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse(certificate: &CertificateDer) -> Result<Certificate, CertificateError> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)
}

fn is_current(certificate: &Certificate, now: UnixTime) -> bool {
    let validity = certificate.tbs_certificate.validity;
    let [first, last] =
        [validity.not_before, validity.not_after].map(|time| time.to_unix_duration().as_secs());
    (first..=last).contains(&now.as_secs())
}

fn has_extension(certificate: &Certificate, id: ObjectIdentifier) -> bool {
    certificate.tbs_certificate.extensions.iter().flatten().any(|extension| extension.extn_id == id)
}

fn is_signed_by(
    signer: &Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = signer.tbs_certificate.subject_public_key_info.subject_public_key.raw_bytes();
    algorithms.iter().any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}

/// Whether the first common name is the host, or the host with `*` for its first label.
fn subject_names(certificate: &Certificate, host: &str) -> bool {
    let mut attributes = certificate.tbs_certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let Some(name) = attributes.find(|attribute| attribute.oid == rfc4519::COMMON_NAME) else { return false };
    let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
    wildcard
        .as_deref()
        .into_iter()
        .chain([host])
        .any(|wanted| name.value.value().eq_ignore_ascii_case(wanted.as_bytes()))
}
