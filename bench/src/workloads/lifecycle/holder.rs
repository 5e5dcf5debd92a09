//! A child copy of rbench that listens on a port until it is killed.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::SocketAddr,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use rbench_transports::{
    Backing, Bell, Context, Error, Fabric, Listener, Result, Transport, Tuning,
    route::End,
    sockets::{Shm, Tcp},
    verbs::Verbs,
};

/// The hidden command that calls [`hold_port`].
pub const HOLD_PORT_COMMAND: &str = "hold-port";
const STEP: &str = "start a listening child";

/// Dropping it kills the child, and waits until it is gone.
pub(super) struct Holder {
    child: Child,
    channel: UnixStream,
    pub port: u16,
}

impl Holder {
    /// The command line is fixed. What to listen on goes over the child's standard input.
    pub fn start(program: &Path, fabric: Fabric, address: SocketAddr, patience: Duration) -> Result<Self> {
        let (channel, theirs) = UnixStream::pair().or_fault(STEP)?;
        let child = Command::new(program)
            .arg(HOLD_PORT_COMMAND)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn();
        let mut holder = Self { child: child.or_fault(STEP)?, channel, port: 0 };
        holder.channel.set_read_timeout(Some(patience)).or_fault(STEP)?;
        say(&holder.channel, &(fabric, address))?;
        holder.port =
            hear::<Result<u16, String>>(&holder.channel)?.map_err(|cause| Error::fault(STEP, cause))?;
        Ok(holder)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        // Both fail only where the child has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn say(mut channel: &UnixStream, value: &impl serde::Serialize) -> Result<()> {
    writeln!(channel, "{}", serde_json::to_string(value).or_fault(STEP)?).or_fault(STEP)
}

fn hear<T: serde::de::DeserializeOwned>(channel: &UnixStream) -> Result<T> {
    let mut line = String::new();
    BufReader::new(channel.take(4096)).read_line(&mut line).or_fault(STEP)?;
    serde_json::from_str(&line).or_fault(STEP)
}

/// The child's part. It ends by itself if its parent does.
pub fn hold_port(parent: OwnedFd) -> Result<()> {
    let parent = UnixStream::from(parent);
    let (fabric, address): (Fabric, SocketAddr) = hear(&parent)?;
    let held = match fabric {
        Fabric::Shm => hold(&Shm::new(Backing::Pages), address, &parent),
        Fabric::Tcp => hold(&Tcp::new(Backing::Pages), address, &parent),
        _ => Verbs::with_cm(fabric, &End::at(address), &Tuning::default())
            .and_then(|verbs| hold(&verbs, address, &parent)),
    };
    held.or_else(|error| say(&parent, &Err::<u16, _>(error.to_string())))
}

fn hold(transport: &impl Transport, address: SocketAddr, mut parent: &UnixStream) -> Result<()> {
    let listener = transport.listen(address, 1, Bell::new()?)?;
    say(parent, &Ok::<_, String>(listener.address().port()))?;
    parent.read(&mut [0]).map(drop).or_fault(STEP)
}
