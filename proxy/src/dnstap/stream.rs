//! Frame Streams, the framing around dnstap: one way into a file, and with a handshake on a socket.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use pith_settings::parse::Socket;
use socket2::{Domain, SockAddr, Type};

const CONTENT_TYPE: &[u8] = b"protobuf:dnstap.Dnstap";
const CONTENT_TYPE_FIELD: u32 = 1;
/// For a collector to accept, to answer and to take more bytes.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_CONTROL_FRAME: u32 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Control {
    Accept = 1,
    Start = 2,
    Stop = 3,
    Ready = 4,
    Finish = 5,
}

pub enum Stream {
    File(File, PathBuf),
    Socket(socket2::Socket),
}

/// What can be known without opening anything.
pub fn check_destination(destination: &Socket) -> anyhow::Result<()> {
    if let Some(path) = file_of(destination) {
        let has_directory = path.parent().is_some_and(Path::is_dir);
        ensure!(
            has_directory && !path.is_dir(),
            "--dnstap {path:?} is not a file in a directory that exists"
        );
    }
    Ok(())
}

/// A path is a file, unless a socket is there or its name says that one will be.
fn file_of(destination: &Socket) -> Option<&Path> {
    let Socket::Unix(path) = destination else { return None };
    let is_socket = match fs::metadata(path) {
        Ok(found) => found.file_type().is_socket(),
        Err(_) => path.extension().is_some_and(|it| it == "sock" || it == "socket"),
    };
    (!is_socket).then_some(path)
}

impl Stream {
    /// Opens a destination that cannot keep the caller waiting, as a pipe or a socket can.
    pub fn open_if_file(destination: &Socket) -> io::Result<Option<Self>> {
        file_of(destination)
            .filter(|path| path.is_file() || !path.exists())
            .map(Self::create)
            .transpose()
    }

    pub fn open(destination: &Socket) -> io::Result<Self> {
        let (domain, address) = match (file_of(destination), destination) {
            (Some(path), _) => return Self::create(path),
            (None, Socket::Unix(path)) => (Domain::UNIX, SockAddr::unix(path)?),
            (None, &Socket::Ip(address)) => (Domain::for_address(address), address.into()),
        };
        let mut socket = socket2::Socket::new(domain, Type::STREAM, None)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.connect(&address)?;
        socket.write_all(&Control::Ready.frame())?;
        Control::Accept.expect_from(&mut socket)?;
        socket.write_all(&Control::Start.frame())?;
        Ok(Self::Socket(socket))
    }

    pub fn write(&mut self, frames: &[u8]) -> io::Result<()> {
        match self {
            Self::File(file, _) => file.write_all(frames),
            Self::Socket(socket) => socket.write_all(frames),
        }
    }

    /// Whether the file has been renamed or deleted, as by log rotation, and no other has its name.
    pub fn has_been_moved(&self) -> bool {
        matches!(self, Self::File(_, path) if !path.exists())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.write(&Control::Stop.frame())?;
        match &mut self {
            Self::File(..) => Ok(()),
            Self::Socket(socket) => Control::Finish.expect_from(socket),
        }
    }

    /// Readers stop at the end of a file's first stream, so an earlier one is moved aside.
    fn create(path: &Path) -> io::Result<Self> {
        if fs::metadata(path).is_ok_and(|found| found.is_file() && found.size() > 0) {
            let mut numbered =
                (1_u64..).map(|number| path.with_added_extension(number.to_string()));
            fs::rename(
                path,
                numbered.find(|free| !free.exists()).expect("the numbers do not end"),
            )?;
        }
        // It tells who asked for what.
        let mut file = OpenOptions::new().append(true).create(true).mode(0o640).open(path)?;
        file.write_all(&Control::Start.frame())?;
        Ok(Self::File(file, path.into()))
    }
}

impl Control {
    /// A length of 0, which marks a control frame, then its own length, its type and its fields.
    fn frame(self) -> Vec<u8> {
        let mut body = (self as u32).to_be_bytes().to_vec();
        if self != Self::Stop {
            body.extend(
                [CONTENT_TYPE_FIELD, CONTENT_TYPE.len() as u32].map(u32::to_be_bytes).concat(),
            );
            body.extend(CONTENT_TYPE);
        }
        [&[0, body.len() as u32].map(u32::to_be_bytes).concat()[..], &body].concat()
    }

    fn expect_from(self, reader: &mut impl Read) -> io::Result<()> {
        let mut words = [[0; 4]; 3];
        reader.read_exact(words.as_flattened_mut())?;
        match words.map(u32::from_be_bytes) {
            [0, len @ 4..=MAX_CONTROL_FRAME, kind] if kind == self as u32 => {
                reader.read_exact(&mut vec![0; len as usize - 4])
            }
            _ => Err(io::Error::other("the collector does not speak Frame Streams")),
        }
    }
}
