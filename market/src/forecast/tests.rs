use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;

fn noisy(level: f64, noise: f64, count: usize) -> Vec<f64> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    (0..count).map(|_| level * (1.0 + rng.random_range(-noise..noise))).collect()
}

fn trained(series: &[f64]) -> Forecaster {
    let mut forecaster = Forecaster::default();
    series.iter().for_each(|&point| forecaster.observe(point));
    forecaster
}

/// Each point of the second half, with what was forecast `ahead` points before it.
fn back_test(series: &[f64], ahead: usize) -> Vec<(f64, Forecast)> {
    let (early, late) = series.split_at(series.len() / 2);
    let mut forecaster = trained(early);
    let pairs = late.windows(ahead + 1).map(|points| {
        forecaster.observe(points[0]);
        (points[ahead], forecaster.predict(ahead))
    });
    pairs.collect()
}

fn mean_error(series: &[f64], ahead: usize) -> f64 {
    let pairs = back_test(series, ahead);
    pairs.iter().map(|(point, forecast)| (point - forecast.mean).abs()).sum::<f64>() / pairs.len() as f64
}

#[test]
fn a_constant_is_forecast_exactly() {
    let forecast = trained(&[8.0; 40]).predict(30);
    assert_eq!(forecast, Forecast { mean: 8.0, upper: 8.0 });
}

#[test]
fn noise_is_averaged_away() {
    // The best possible error is 10, and the last value's is 13.3.
    assert!(mean_error(&noisy(100.0, 0.2, 2000), 1) < 10.6);
}

#[test]
fn a_cycle_is_learnt_and_followed_ahead() {
    let series: Vec<f64> = (0..1000).map(|index| if index % 5 == 0 { 50.0 } else { 10.0 }).collect();
    assert!(mean_error(&series, 1) < 0.5);
    assert!(mean_error(&series, 7) < 1.0);
}

#[test]
fn the_network_learns_what_no_linear_method_can() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let (mut network, mut linear) = (Network::default(), LeastSquares::default());
    let (mut network_error, mut linear_error) = (0.0, 0.0);
    for example in 0..20_000 {
        let mut inputs = [1.0; window::INPUTS];
        inputs[..Forecaster::WINDOW].fill_with(|| rng.random_range(-2.0..2.0));
        let target = f64::abs(inputs[3]);
        if example >= 19_000 {
            network_error += (network.predict(&inputs) - target).abs();
            linear_error += (linear.predict(&inputs) - target).abs();
        }
        network.learn(&inputs, target);
        linear.learn(&inputs, target);
    }
    assert!(network_error < linear_error / 2.0, "{network_error} against {linear_error}");
}

#[test]
fn the_upper_quantile_covers_nine_points_in_ten() {
    let pairs = back_test(&noisy(100.0, 0.3, 4000), 5);
    let covered = pairs.iter().filter(|(point, forecast)| *point <= forecast.upper).count() as f64 / pairs.len() as f64;
    assert!((0.85..0.95).contains(&covered), "{covered}");
}

#[test]
fn a_surge_overrides_the_forecast_at_once_and_ends_as_soon() {
    let mut forecaster = trained(&noisy(100.0, 0.1, 500));
    for _ in 0..3 {
        forecaster.observe(300.0);
        assert!(forecaster.predict(1).mean >= 300.0 && forecaster.predict(30).mean >= 300.0);
    }
    forecaster.observe(100.0);
    assert!(forecaster.predict(1).mean < 200.0);
}

#[test]
fn after_many_blips_only_the_upper_quantile_follows_a_first_point() {
    let mut series = noisy(10.0, 0.1, 800);
    series.iter_mut().skip(39).step_by(40).for_each(|point| *point = 100.0);
    let mut forecaster = trained(&series);
    let forecast = forecaster.predict(1);
    assert!(forecast.mean < 50.0 && forecast.upper >= 100.0, "{forecast:?}");
    forecaster.observe(100.0);
    assert!(forecaster.predict(1).mean >= 100.0);
}

#[test]
fn wild_points_leave_the_forecast_finite() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let wild = [0.0, 1e-300, 1e-160, 1.0, 1e150, f64::MAX, f64::NAN, f64::INFINITY, -1.0];
    let mut forecaster = Forecaster::default();
    for _ in 0..500 {
        let point = wild[rng.random_range(0..wild.len())];
        (0..rng.random_range(1..20)).for_each(|_| forecaster.observe(point));
        let Forecast { mean, upper } = forecaster.predict(3);
        assert!(0.0 <= mean && mean <= upper && upper.is_finite(), "{mean} {upper}");
    }
}
