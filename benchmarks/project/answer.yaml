vars: {id: 0}
output: {twice: "{{ id * 2 }}", label: even}
