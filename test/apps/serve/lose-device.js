// Preloaded into the command: SIGUSR2 ends the first thread that it started, which is the device's.

process.once('worker', (worker) => process.once('SIGUSR2', () => worker.terminate()));
