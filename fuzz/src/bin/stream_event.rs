#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tower_levee_fuzz::redis::stream_event(data));
