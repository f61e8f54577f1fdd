//! Decides when a ready instance should be replaced.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use bourse_market::SignOfLife;
use bourse_protocol::AppSpec;
use tokio::time::{Instant, sleep, timeout};

use crate::health::{self, Health};

/// How long a ready instance may fail its health check before it is replaced.
const UNFIT_FOR: Duration = Duration::from_secs(30);
/// One that answers nobody for this long, and uses no more than `IDLE_CPU` meanwhile, has hung.
const HUNG_FOR: Duration = Duration::from_secs(60);
const IDLE_CPU: Duration = Duration::from_millis(300);
/// A second probe would only queue behind the first. But the first may be lost, so there is time for one more.
const PROBE_PATIENCE: Duration = Duration::from_secs(30);

/// What is known of an instance without probing it.
#[derive(Clone, Copy)]
pub struct Vitals {
    pub cpu_time: Duration,
    pub sign: SignOfLife,
}

/// Looks at the instance after each `pause`, and returns only when it should be given up.
pub async fn keep(address: SocketAddr, spec: &AppSpec, pause: Duration, vitals: impl Fn() -> Vitals) -> Result<()> {
    let mut vigil = Vigil::new(Instant::now(), spec.health.is_some() || spec.service.is_some());
    loop {
        sleep(pause).await;
        let mut health = Health::Fit;
        if vigil.wants_probe(vitals().sign) {
            let mut probe = pin!(health::check(address, spec, PROBE_PATIENCE));
            health = loop {
                match timeout(pause, &mut probe).await {
                    Ok(health) => break health,
                    Err(_) => vigil.judge(Health::Silent, vitals(), Instant::now())?,
                }
            };
        }
        vigil.judge(health, vitals(), Instant::now())?;
    }
}

struct Vigil {
    /// Whether the instance is probed even while nothing seems wrong.
    is_routine: bool,
    last_probe_failed: bool,
    last_fit: Instant,
    /// When it last answered or worked, and its CPU time then.
    last_alive: (Instant, Duration),
}

impl Vigil {
    fn new(now: Instant, is_routine: bool) -> Self {
        Self { is_routine, last_probe_failed: false, last_fit: now, last_alive: (now, Duration::ZERO) }
    }

    fn wants_probe(&self, sign: SignOfLife) -> bool {
        match sign {
            SignOfLife::Alive => self.is_routine,
            SignOfLife::Unknown => self.is_routine || self.last_probe_failed,
            SignOfLife::Silent => true,
        }
    }

    fn judge(&mut self, health: Health, Vitals { cpu_time, sign }: Vitals, now: Instant) -> Result<()> {
        let (alive_at, cpu_then) = self.last_alive;
        self.last_probe_failed = !matches!(health, Health::Fit);
        match health {
            Health::Fit => self.last_fit = now,
            Health::Unfit(why) => {
                ensure!(now - self.last_fit <= UNFIT_FOR, "it was unhealthy for {UNFIT_FOR:?}: {why}")
            }
            // Replacing an instance that is only overloaded would make the overload worse.
            Health::Silent if sign == SignOfLife::Alive || cpu_time > cpu_then + IDLE_CPU => self.last_fit = now,
            Health::Silent => {
                ensure!(now - alive_at <= HUNG_FOR, "it hung: for {HUNG_FOR:?} it neither answered nor used the CPU");
                return Ok(());
            }
        }
        self.last_alive = (now, cpu_time);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use bourse_protocol::{Mib, Program};
    use tokio::sync::watch;

    use super::*;

    /// The second at which an instance that answers no probe is given up, within ten minutes.
    fn given_up_at(is_routine: bool, cores_used: f64, sign: impl Fn(u64) -> SignOfLife) -> Option<u64> {
        let began = Instant::now();
        let mut vigil = Vigil::new(began, is_routine);
        (1..600).find(|&second| {
            let elapsed = Duration::from_secs(second);
            let vitals = Vitals { cpu_time: elapsed.mul_f64(cores_used), sign: sign(second) };
            let health = if vigil.wants_probe(vitals.sign) { Health::Silent } else { Health::Fit };
            vigil.judge(health, vitals, began + elapsed).is_err()
        })
    }

    #[test]
    fn a_silent_instance_is_replaced_only_if_it_is_idle() {
        assert_eq!(given_up_at(true, 0.001, |_| SignOfLife::Unknown), Some(61));
        assert_eq!(given_up_at(true, 0.01, |_| SignOfLife::Unknown), None);
    }

    #[test]
    fn an_instance_has_not_hung_while_it_serves_clients() {
        let sign = |second| if second <= 300 { SignOfLife::Alive } else { SignOfLife::Unknown };
        assert_eq!(given_up_at(true, 0.0, sign), Some(361));
    }

    #[test]
    fn without_a_health_path_a_hang_is_found_once_a_dispatcher_suspects_it() {
        assert_eq!(given_up_at(false, 0.0, |_| SignOfLife::Unknown), None);
        let sign = |second| if second == 100 { SignOfLife::Silent } else { SignOfLife::Unknown };
        assert_eq!(given_up_at(false, 0.0, sign), Some(160));
    }

    #[test]
    fn serving_clients_does_not_excuse_a_failed_health_check() {
        let began = Instant::now();
        let vitals = Vitals { cpu_time: Duration::ZERO, sign: SignOfLife::Alive };
        let verdict = Vigil::new(began, true).judge(Health::Unfit("500".into()), vitals, began + 2 * UNFIT_FOR);
        assert!(verdict.is_err());
    }

    #[tokio::test]
    async fn a_probe_that_waits_is_not_joined_by_another() -> Result<()> {
        let never_answers = std::net::TcpListener::bind("127.0.0.1:0")?;
        never_answers.set_nonblocking(true)?;
        let spec = AppSpec::new(Mib(64), Program::Process(Default::default()));
        let (looks, mut seen) = watch::channel(0);
        let vitals = || {
            looks.send_modify(|looks| *looks += 1);
            Vitals { cpu_time: Duration::ZERO, sign: SignOfLife::Silent }
        };
        tokio::select! {
            outcome = keep(never_answers.local_addr()?, &spec, Duration::from_millis(1), vitals) => outcome?,
            _ = seen.wait_for(|looks| *looks > 20) => {}
        }
        assert_eq!(never_answers.incoming().map_while(Result::ok).count(), 1);
        Ok(())
    }
}
