job: {advice: ["hunt_history_shims:ADVICE"]}
