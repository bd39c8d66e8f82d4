use std::net::{IpAddr, UdpSocket};

use sandbox_egress::internal::answer_dns;
use sandbox_egress::{HostRules, Proxy};

use crate::fixture::*;

const A: u8 = 1;
const TXT: u8 = 16;
const AAAA: u8 = 28;
const NO_SUCH_NAME: u8 = 3;

fn query(name: &str, record_type: u8) -> Vec<u8> {
    let labels =
        name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
    [0xab, 0xcd, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0]
        .into_iter()
        .chain(labels)
        .chain([0, 0, record_type, 0, 1])
        .collect()
}

/// The response code, and the address if there is one.
fn outcome(reply: &[u8]) -> (u8, Option<IpAddr>) {
    assert_eq!(reply[..2], [0xab, 0xcd]);
    (reply[3] & 0xf, (reply[7] == 1).then(|| (*reply.last_chunk::<4>().unwrap()).into()))
}

fn ask(proxy: &Fixture, name: &str, record_type: u8) -> (u8, Option<IpAddr>) {
    outcome(&answer_dns(&proxy.session, &query(name, record_type)).unwrap())
}

#[test]
fn each_allowed_name_has_an_address_of_its_own_and_nothing_is_looked_up() {
    let proxy = Fixture::new(&["*.a.test:22"]);
    let [one, two, again] =
        ["x.a.test", "y.a.test", "X.A.test"].map(|name| ask(&proxy, name, A).1.unwrap());
    assert!(one.is_loopback() && one != two && one == again);
    assert_eq!(proxy.session.host_at(two).name(), Some("y.a.test"));
    assert_eq!([AAAA, TXT].map(|kind| ask(&proxy, "x.a.test", kind)), [(0, None); 2]);
    assert_eq!((proxy.lookups.take(), proxy.refusals.take()), (vec![], vec![]));
}

#[test]
fn another_name_does_not_exist_and_counts_once_for_each_lookup() {
    let rules = HostRules::default().open(true).deny(rules(&["b.test"]));
    let proxy = Fixture::custom(Proxy::builder(), rules, |session| session);
    assert_eq!(
        [A, AAAA, AAAA, A].map(|kind| ask(&proxy, "b.test", kind)),
        [(NO_SUCH_NAME, None); 4]
    );
    assert_eq!(ask(&proxy, "1.0.0.127.in-addr.arpa", 12), (NO_SUCH_NAME, None));
    assert!(ask(&proxy, "a.test", A).1.is_some());
    assert_eq!(proxy.refusals.take(), ["b.test network.deny has b.test"; 2]);
    assert_eq!(proxy.lookups.take(), [""; 0]);
}

#[test]
fn the_table_of_names_is_bounded() {
    let proxy = Fixture::new(&["*.test"]);
    let served = (0..20_000)
        .take_while(|index| ask(&proxy, &format!("n{index}.test"), A).1.is_some())
        .count();
    assert_eq!(served, 16 * 1024);
    assert!(ask(&proxy, "n0.test", A).1.is_some());
}

#[test]
fn udp_and_tcp_are_served_after_rubbish() {
    let (proxy, question) = (Fixture::new(&["a.test"]), query("a.test", A));
    let [server, client] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    client.connect(server.local_addr().unwrap()).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    proxy.session.serve_dns(server).unwrap();
    for length in 0..=question.len() {
        client.send(&question[..length]).unwrap();
    }
    let mut reply = [0; 512];
    let length = client.recv(&mut reply).unwrap();
    assert!(outcome(&reply[..length]).1.is_some());

    let listener = listener();
    let mut stream =
        send(listener.local_addr().unwrap(), [&[0, question.len() as u8], &question[..]].concat());
    proxy.session.serve_dns_over_tcp(listener).unwrap();
    assert_eq!(read_bytes(&mut stream, length + 2)[2..], reply[..length]);
}

/// Only Linux routes all of 127.0.0.0/8 to the loopback.
#[cfg(target_os = "linux")]
#[test]
fn the_address_of_a_name_leads_to_that_name() {
    let (port, proxy) = (server(echo), Fixture::new(&["a.test:*"]));
    let address = ask(&proxy, "a.test", A).1.unwrap();
    proxy.session.serve_transparent(std::net::TcpListener::bind((address, port)).unwrap()).unwrap();
    assert_echoes(&mut send((address, port).into(), ""));
    assert_echoes(&mut proxy.tunnel(&format!("{address}:{port}")));
    assert_eq!(proxy.lookups.take(), ["a.test"; 2]);
}
