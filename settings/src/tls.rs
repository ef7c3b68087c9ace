//! Reads certificates and keys, and says in plain words what is wrong with them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use tokio_rustls::rustls::client::verify_server_cert_signed_by_trust_anchor;
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore, ServerConfig};

const AUTHORITY: &str = "is marked as a certificate authority (CA), which cannot be a server's own; put the server's certificate first, or make one with basicConstraints=CA:FALSE";

/// No variant holds any of a file's content. A PEM parser's errors do, and it may be a key.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "{path:?} holds no PEM {wanted}, or a damaged one; each BEGIN and END marker needs a line of its own"
    )]
    Malformed { path: PathBuf, wanted: &'static str },
    #[error(
        "{path:?} is in a binary format, DER or PKCS #12, but must be a PEM {wanted}; convert it with openssl"
    )]
    Binary { path: PathBuf, wanted: &'static str },
    #[error("the key in {0:?} is encrypted; remove its passphrase with `openssl pkey`")]
    Encrypted(PathBuf),
    #[error(
        "the key in {0:?} has an unsupported curve, size or algorithm; use ECDSA on the curve P-256, P-384 or P-521, Ed25519, or RSA of 2048 to 8192 bits"
    )]
    UnsupportedKey(PathBuf),
    #[error("the key in {key:?} does not match the first certificate in {certificate:?}")]
    Mismatched { certificate: PathBuf, key: PathBuf },
    #[error("the certificate in {path:?} {problem}")]
    Certificate { path: PathBuf, problem: String },
}

/// What a server presents.
pub struct Identity {
    pub config: Arc<ServerConfig>,
    /// When the server's own certificate expires. That may be in the past.
    pub expires: SystemTime,
}

impl Identity {
    pub fn read(certificate: &Path, key: &Path) -> Result<Self, TlsError> {
        let (chain, private) = (read_certificates(certificate)?, read_key(key)?);
        let unusable = |error| unusable(certificate, &error);
        let expires = check_own_certificate(&chain[0]).map_err(unusable)?;
        if provider().key_provider.load_private_key(private.clone_key()).is_err() {
            return Err(TlsError::UnsupportedKey(key.into()));
        }
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?;
        match builder.with_no_client_auth().with_single_cert(chain, private) {
            Ok(config) => Ok(Self { config: config.into(), expires }),
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err(TlsError::Mismatched { certificate: certificate.into(), key: key.into() })
            }
            Err(error) => Err(unusable(error)),
        }
    }
}

/// The settings of a client that trusts the certificates in this file.
pub fn client_config(trusted: &Path) -> Result<Arc<ClientConfig>, TlsError> {
    let unusable = |error| unusable(trusted, &error);
    let mut roots = RootCertStore::empty();
    for certificate in read_certificates(trusted)? {
        roots.add(certificate).map_err(unusable)?;
    }
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(unusable)?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth().into())
}

/// Rewords a client's failed handshake, if the cause is one that an operator can mend.
pub fn explain_handshake(error: io::Error) -> io::Error {
    let text = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(cause @ rustls::Error::InvalidCertificate(_)) => {
            format!("the server's certificate {}", problem_of(cause))
        }
        Some(rustls::Error::InvalidMessage(_)) => {
            "the server does not speak TLS; give it --tls-cert, or leave out --tls-ca".into()
        }
        _ => return error,
    };
    io::Error::new(error.kind(), text)
}

/// Named, so that it works whichever providers the rest of the program enables.
fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

/// Puts a server's certificate through the checks that every client makes before it looks at the
/// issuer, and returns when it expires.
fn check_own_certificate(certificate: &CertificateDer<'_>) -> Result<SystemTime, rustls::Error> {
    let parsed = ParsedCertificate::try_from(certificate)?;
    let algorithms = provider().signature_verification_algorithms.all;
    let check_at = |time| {
        let no_issuers = RootCertStore::empty();
        verify_server_cert_signed_by_trust_anchor(&parsed, &no_issuers, &[], time, algorithms)
    };
    // rustls tells a certificate's last moment only in the error for a later one.
    let last_moment = match check_at(UnixTime::since_unix_epoch(Duration::MAX)) {
        Err(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext {
            not_after,
            ..
        })) => not_after,
        other => return Err(other.err().unwrap_or(CertificateError::BadEncoding.into())),
    };
    match check_at(last_moment) {
        Ok(()) | Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(last_moment.as_secs()))
        }
        Err(error) => Err(error),
    }
}

fn unusable(path: &Path, error: &rustls::Error) -> TlsError {
    TlsError::Certificate { path: path.into(), problem: problem_of(error) }
}

/// Ends a sentence that starts "the certificate".
fn problem_of(error: &rustls::Error) -> String {
    use CertificateError::*;
    let rustls::Error::InvalidCertificate(cause) = error else {
        return format!("cannot be used: {error}");
    };
    match cause {
        UnknownIssuer | BadSignature => "has an unknown issuer: none in --tls-ca signed it".into(),
        NotValidForNameContext { .. } => {
            format!("is for another name; mend its subjectAltName, or give --tls-name ({cause})")
        }
        ExpiredContext { not_after, .. } => {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(not_after.as_secs());
            format!("expired at {}", humantime::format_rfc3339_seconds(time))
        }
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "is signed with an unsupported curve or algorithm".into()
        }
        // rustls passes these on from its verifier by name alone.
        Other(other) if other.to_string().contains("CaUsedAsEndEntity") => AUTHORITY.into(),
        Other(other) if other.to_string().contains("UnsupportedCertVersion") => {
            "is X.509 version 1; make it again with a subjectAltName".into()
        }
        cause => format!("cannot be used: {cause}"),
    }
}

/// At least one.
fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let wanted = "certificate";
    let chain: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&read_pem(path, wanted)?).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    chain.ok_or_else(|| TlsError::Malformed { path: path.into(), wanted })
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    let wanted = "private key";
    let pem = read_pem(path, wanted)?;
    // PKCS #8 says so in its BEGIN line, and OpenSSL's older format in a header.
    let text = String::from_utf8_lossy(&pem);
    if text.contains("BEGIN ENCRYPTED") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(TlsError::Encrypted(path.into()));
    }
    PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| TlsError::Malformed { path: path.into(), wanted })
}

fn read_pem(path: &Path, wanted: &'static str) -> Result<Vec<u8>, TlsError> {
    let bytes =
        fs::read(path).map_err(|cause| TlsError::Unreadable { path: path.into(), cause })?;
    // DER starts with the tag of a SEQUENCE, and has a byte that text does not.
    if bytes.starts_with(&[0x30]) && bytes.iter().take(8).any(|&byte| matches!(byte, 2 | 0x80..)) {
        return Err(TlsError::Binary { path: path.into(), wanted });
    }
    Ok(bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes).to_vec())
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    /// The opening of what `openssl pkey -aes256` writes, and a whole key on secp256k1.
    const ENCRYPTED: &str = "-----BEGIN ENCRYPTED PRIVATE KEY-----\nMIH0MF8GCSqGSIb3DQEFDTBS\n";
    const OTHER_CURVE: &str = "-----BEGIN EC PRIVATE KEY-----
MC4CAQEEIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAABoAcGBSuBBAAK
-----END EC PRIVATE KEY-----
";

    fn read(certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Identity, TlsError> {
        let directory = tempfile::tempdir().unwrap();
        let paths = ["certificate", "key"].map(|name| directory.path().join(name));
        fs::write(&paths[0], certificate).unwrap();
        fs::write(&paths[1], key).unwrap();
        Identity::read(&paths[0], &paths[1])
    }

    #[test]
    fn an_identity_tells_when_it_expires_or_why_it_cannot_serve() {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
        params.not_after = date_time_ymd(2020, 1, 1);
        let (certificate, key_pem) = (params.self_signed(&key).unwrap(), key.serialize_pem());
        let expires = read(certificate.pem(), &key_pem).unwrap().expires;
        assert_eq!(expires, humantime::parse_rfc3339("2020-01-01T00:00:00Z").unwrap());

        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        for (read, cause) in [
            (read(params.self_signed(&key).unwrap().pem(), &key_pem), "certificate authority"),
            (read(certificate.der(), &key_pem), "DER"),
            (read(certificate.pem(), key.serialize_der()), "DER"),
            (read(certificate.pem(), ENCRYPTED), "encrypted"),
            (read(certificate.pem(), OTHER_CURVE), "unsupported curve"),
            (
                read(certificate.pem(), KeyPair::generate().unwrap().serialize_pem()),
                "does not match",
            ),
            (read(&key_pem, certificate.pem()), "no PEM certificate"),
        ] {
            let error = read.err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
