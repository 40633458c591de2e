//! A relay on loopback that counts the bytes that cross it, and can cut its connections.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct Relay {
    pub url: String,
    counts: Arc<Counts>,
}

struct Counts {
    bytes: AtomicU64,
    /// How much one connection may carry in one direction.
    most_bytes: AtomicU64,
}

impl Relay {
    pub fn to(address: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let counts = Arc::new(Counts {
            bytes: 0.into(),
            most_bytes: u64::MAX.into(),
        });

        let (address, shared) = (address.to_owned(), Arc::clone(&counts));
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(&address) else {
                    continue;
                };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to, counts) = (
                        from.try_clone().unwrap(),
                        to.try_clone().unwrap(),
                        Arc::clone(&shared),
                    );
                    std::thread::spawn(move || carry(from, to, &counts));
                }
            }
        });
        Self { url, counts }
    }

    /// All that has crossed, in both directions.
    pub fn bytes(&self) -> u64 {
        self.counts.bytes.load(Ordering::SeqCst)
    }

    /// Breaks off each connection once it has carried so many bytes in one direction.
    pub fn cut_every(&self, bytes: u64) {
        self.counts.most_bytes.store(bytes, Ordering::SeqCst);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, counts: &Counts) {
    to.set_nodelay(true).ok();
    let (mut buffer, mut carried) = (vec![0; 1 << 16], 0);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        carried += count as u64;
        counts.bytes.fetch_add(count as u64, Ordering::SeqCst);
        if carried > counts.most_bytes.load(Ordering::SeqCst)
            || to.write_all(&buffer[..count]).is_err()
        {
            break;
        }
    }
    for end in [from, to] {
        end.shutdown(Shutdown::Both).ok();
    }
}
