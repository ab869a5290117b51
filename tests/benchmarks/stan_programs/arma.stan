data {
  int T;
  vector[T] y;
}
parameters {
  real level;
  real<lower=-1, upper=1> rho, carry;
  real<lower=0> sigma;
}
model {
  vector[T - 1] shock = y[2:] - level - rho * (y[:T - 1] - level);
  for (t in 2:T - 1) {
    shock[t] -= carry * shock[t - 1];
  }
  level ~ normal(0, 10);
  sigma ~ normal(0, 2);
  shock ~ normal(0, sigma);
}
