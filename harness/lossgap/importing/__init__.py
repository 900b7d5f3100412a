"""From a set-up that someone already trains with to a scenario. The input is only ever read."""
