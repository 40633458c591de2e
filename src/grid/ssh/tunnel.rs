//! Any number of connections over the standard input and output of one `ssh`, since many centres
//! forbid forwarding.
//!
//! A frame is a connection's number, a length, and so many bytes. One with no bytes closes its
//! connection, and those of connection 0 only show that the other end is there.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use feira_api::clock;
use feira_core::{Instant, Span};

const FRAME_BYTES: usize = 1 << 16;
const BEAT: Duration = Duration::from_secs(5);
/// After this long with no frame, the other end is taken to sleep or to be cut off.
const SILENCE: Span = Span::from_secs(30);

pub struct Tunnel {
    output: Mutex<Box<dyn Write + Send>>,
    /// A TCP connection is held as a Unix one, which is read, written and shut alike.
    connections: Mutex<BTreeMap<u32, Arc<UnixStream>>>,
    heard_at: Mutex<Instant>,
}

impl Tunnel {
    /// Calls `on_silence` once the other end has said nothing for too long.
    pub fn start(
        output: impl Write + Send + 'static,
        on_silence: impl FnOnce() + Send + 'static,
    ) -> Arc<Self> {
        let tunnel = Arc::new(Self {
            output: Mutex::new(Box::new(output)),
            connections: Mutex::default(),
            heard_at: clock::now().into(),
        });
        let (beating, watching) = (Arc::clone(&tunnel), Arc::downgrade(&tunnel));
        std::thread::spawn(move || {
            while beating.send(0, &[]).is_ok() {
                std::thread::sleep(BEAT);
            }
        });
        // By the wall clock, which goes on while a laptop sleeps.
        std::thread::spawn(move || {
            while let Some(heard_at) = watching.upgrade().map(|tunnel| *lock(&tunnel.heard_at)) {
                if clock::now() - heard_at > SILENCE {
                    return on_silence();
                }
                std::thread::sleep(Duration::from_secs(1));
            }
        });
        tunnel
    }

    /// Sends what arrives on a connection to the other end, until either closes it.
    pub fn carry(self: &Arc<Self>, id: u32, connection: UnixStream) {
        let (tunnel, connection) = (Arc::clone(self), Arc::new(connection));
        lock(&self.connections).insert(id, Arc::clone(&connection));
        std::thread::spawn(move || {
            let mut buffer = vec![0; FRAME_BYTES];
            while let Ok(size @ 1..) = (&*connection).read(&mut buffer) {
                if tunnel.send(id, &buffer[..size]).is_err() {
                    break;
                }
            }
            lock(&tunnel.connections).remove(&id);
            tunnel.send(id, &[]).ok();
        });
    }

    /// Delivers frames until the input ends. With a `broker`, a new number is a new connection to
    /// that address, and to no other.
    pub fn deliver(self: &Arc<Self>, mut input: impl Read, broker: Option<&str>) -> io::Error {
        let mut buffer = vec![0; FRAME_BYTES];
        loop {
            let mut header = [[0; 4]; 2];
            let frame = input.read_exact(header.as_flattened_mut()).and_then(|()| {
                let bytes = buffer
                    .get_mut(..u32::from_be_bytes(header[1]) as usize)
                    .ok_or(io::ErrorKind::InvalidData)?;
                input.read_exact(bytes).map(|()| &*bytes)
            });
            let (id, bytes) = match frame {
                Ok(bytes) => (u32::from_be_bytes(header[0]), bytes),
                Err(error) => {
                    lock(&self.connections)
                        .values()
                        .for_each(|connection| _ = connection.shutdown(Shutdown::Both));
                    return error;
                }
            };
            *lock(&self.heard_at) = clock::now();
            if let Some(broker) =
                broker.filter(|_| !bytes.is_empty() && !lock(&self.connections).contains_key(&id))
            {
                match TcpStream::connect(broker)
                    .and_then(|connection| connection.set_nodelay(true).map(|()| connection))
                {
                    Ok(connection) => self.carry(id, OwnedFd::from(connection).into()),
                    Err(_) => _ = self.send(id, &[]),
                }
            }
            let Some(connection) = lock(&self.connections).get(&id).cloned() else {
                continue;
            };
            if bytes.is_empty() || (&*connection).write_all(bytes).is_err() {
                connection.shutdown(Shutdown::Both).ok();
            }
        }
    }

    fn send(&self, id: u32, bytes: &[u8]) -> io::Result<()> {
        let frame = [
            &id.to_be_bytes(),
            &(bytes.len() as u32).to_be_bytes(),
            bytes,
        ]
        .concat();
        let mut output = lock(&self.output);
        output.write_all(&frame).and_then(|()| output.flush())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
