//! Recovers the last bits of the AES-128 sample key of FIPS-197, appendix B, from its plaintext and
//! ciphertext.
//!
//!     cargo build --release --examples
//!     feira sweep --range 0..2^24 --first -- target/release/examples/aes_key {start} {end}
//!
//! A third argument says how many bits are unknown, if not 24.

use std::process::ExitCode;

use aes::Aes128Enc;
use aes::cipher::{BlockCipherEncrypt, KeyInit};

const KEY: u128 = 0x2b7e_1516_28ae_d2a6_abf7_1588_09cf_4f3c;
const PLAINTEXT: u128 = 0x3243_f6a8_885a_308d_3131_98a2_e037_0734;
const CIPHERTEXT: u128 = 0x3925_841d_02dc_09fb_dc11_8597_196a_0b32;

fn main() -> ExitCode {
    let numbers: Result<Vec<u128>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let (start, end, bits) = match numbers.as_deref() {
        Ok(&[start, end]) => (start, end, 24),
        Ok(&[start, end, bits @ 1..128]) => (start, end, bits),
        _ => {
            eprintln!("usage: aes_key START END [BITS], with BITS from 1 to 127");
            return ExitCode::from(2);
        }
    };
    let known = KEY >> bits << bits;
    for key in (start..end.min(1 << bits)).map(|guess| known | guess) {
        let mut block = PLAINTEXT.to_be_bytes().into();
        Aes128Enc::new(&key.to_be_bytes().into()).encrypt_block(&mut block);
        if block == CIPHERTEXT.to_be_bytes() {
            println!("{key:032x}");
        }
    }
    ExitCode::SUCCESS
}
