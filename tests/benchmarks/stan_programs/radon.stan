data {
  int N, J;
  array[N] int county_idx;
  vector[N] floor_measure, log_radon;
}
transformed data {
  matrix[N, 1] design = to_matrix(floor_measure);
}
parameters {
  real<lower=0> spread, sigma;
  real mu, floor;
  vector[J] z;
}
model {
  vector[J] county = mu + spread * z;
  [spread, sigma] ~ std_normal();
  [mu, floor] ~ normal(0, 10);
  z ~ std_normal();
  log_radon ~ normal_id_glm(design, county[county_idx], [floor]', sigma);
}
